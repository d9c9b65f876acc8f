"""A wake-up as a record on the topic. The key is the workspace id in UTF-8; the optional value sets its place."""

import orjson

from billing.ids import is_name
from tables.queue import Priority, WakeUp

# The cause is logged, and anyone who may write to the topic chooses it.
_LONGEST_CAUSE = 32
_PRIORITIES = frozenset(Priority) - {Priority.WAVE}


def encode(wakeup: WakeUp) -> tuple[bytes, bytes]:
    value = {"cause": wakeup.cause, "paid_synced_at": wakeup.paid_synced_at, "priority": wakeup.priority}
    return wakeup.workspace_id.encode(), orjson.dumps(value)


def decode(key: bytes | None, value: bytes | None) -> WakeUp | None:
    """None if the key names no workspace. A value that cannot be read still wakes the workspace."""
    workspace_id = (key or b"").decode(errors="surrogateescape")
    if not is_name(workspace_id):
        return None
    try:
        hints = orjson.loads(value or b"")
        cause, synced_at = hints.get("cause"), hints.get("paid_synced_at")
        return WakeUp(
            workspace_id,
            cause if isinstance(cause, str) and len(cause) <= _LONGEST_CAUSE else "webhook",
            next((known for known in _PRIORITIES if known == hints.get("priority")), Priority.URGENT),
            synced_at if type(synced_at) in (int, float) else None,
        )
    except (orjson.JSONDecodeError, AttributeError):
        return WakeUp(workspace_id)
