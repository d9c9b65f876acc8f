"""One broker for all of pytest's processes. The first that needs it starts it, and outstays the others."""

import contextlib
import fcntl
import pickle
from types import SimpleNamespace

from tests.servers.secure_kafka import SecureKafka

_TOLD = (
    "running",
    "bootstrap_servers",
    "secure_bootstrap_servers",
    "port",
    "ca_file",
    "username",
    "limited_username",
    "password",
)


@contextlib.contextmanager
def shared_kafka(folder):
    """Gives its addresses and users, and no way to stop it."""
    address = folder / "kafka.pickle"
    with (folder / "kafka.start").open("w") as start, (folder / "kafka.use").open("w") as use:
        fcntl.flock(start, fcntl.LOCK_EX)
        server = None if address.exists() else SecureKafka(folder / "kafka")
        if server:
            server.start()
            address.write_bytes(pickle.dumps(SimpleNamespace(**{name: getattr(server, name) for name in _TOLD})))
        fcntl.flock(use, fcntl.LOCK_SH)
        fcntl.flock(start, fcntl.LOCK_UN)
        try:
            yield pickle.loads(address.read_bytes())
        finally:
            if server:
                # Whoever comes from now on waits, and then starts it again.
                fcntl.flock(start, fcntl.LOCK_EX)
                fcntl.flock(use, fcntl.LOCK_EX)
                address.unlink()
                server.stop()
