"""What aiokafka's admin client lacks."""

from collections.abc import Mapping

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.protocol import admin
from aiokafka.protocol.api import Request

_BROKERS_DEFAULT = -1


class _Version4(admin.CreateTopicsRequest_v3):  # type: ignore[misc]
    """The same bytes as version 3, and the first version in which a replication may be left to the broker."""

    API_VERSION = 4


class _WithDefaults(Request[_Version4]):  # type: ignore[misc]
    API_KEY = _Version4.API_KEY

    def __init__(self, **fields: object) -> None:
        self._fields = fields

    def build(self, struct: type[_Version4]) -> _Version4:
        return struct(**self._fields)


async def create_topic(
    client: AIOKafkaAdminClient, name: str, partitions: int, replication: int | None, config: Mapping[str, str]
) -> tuple[type[errors.KafkaError], str]:
    """The broker's verdict, and its reason."""
    request = (admin.CreateTopicsRequest if replication else _WithDefaults)(
        create_topic_requests=[(name, partitions, replication or _BROKERS_DEFAULT, [], list(config.items()))],
        timeout=client._request_timeout_ms,
        validate_only=False,
    )
    try:
        _, code, *said = (await client._send_to_controller(request)).topic_errors[0]
    except NotImplementedError:
        return errors.UnsupportedVersionError, "This broker is too old to choose a replication by itself."
    return errors.for_code(code), "".join(filter(None, said)) or errors.for_code(code).__name__
