"""Moves the Compose file's addresses to loopback and its mounts to the checkout, and changes nothing else."""

import re
from pathlib import Path

from tests.servers.killable import Kafka
from trueup.local.ports import HOST

ROOT = Path(__file__).parents[2]
DOCKERFILE = (ROOT / "Dockerfile").read_text()
IMAGE_ENV = dict(re.findall(r"^ENV (TRUEUP_\w+)=(\S+)$", DOCKERFILE, re.MULTILINE))

_OWN_HOSTS = ("127.0.0.1", "0.0.0.0")
# host:port, or bash's /dev/tcp/host/port.
_ADDRESS = re.compile(r"(?P<host>[a-z0-9.-]+)(?P<between>:|(?<=127\.0\.0\.1)/)(?P<port>\d{4,5})\b")


def on_host(service, path):
    """The file of the checkout that a service sees at `path`."""
    [found] = [
        Path(mount["source"]) / Path(path).relative_to(mount["target"])
        for mount in service["volumes"]
        if mount["type"] == "bind" and Path(path).is_relative_to(mount["target"])
    ]
    return found


class Network:
    def __init__(self, services):
        self.services = services
        self.ports = {}  # From a service and a port that it listens on to the port that stands in for it.

    def translate(self, name, text):
        """`text` as service `name` must have it here. An address on which no service listens is a KeyError."""

        def address(match):
            owner = name if match["host"] in _OWN_HOSTS else match["host"]
            return f"{HOST}{match['between']}{self.ports[owner, int(match['port'])]}"

        text = _ADDRESS.sub(address, text)
        return re.sub(r"/etc/[\w/.-]+", lambda path: str(on_host(self.services[name], path[0])), text)


class ComposeKafka(Kafka):
    """The local broker with only the Compose file's settings, named as the image names them."""

    def __init__(self, data_dir, network):
        super().__init__(data_dir)
        given = network.services["kafka"]["environment"]
        for listener, port in re.findall(r"(\w+)://[\d.]+:(\d+)", given["KAFKA_LISTENERS"]):
            network.ports["kafka", int(port)] = self._ports[listener]
        self._properties = {
            name.removeprefix("KAFKA_").lower().replace("_", "."): network.translate("kafka", value)
            for name, value in given.items()
        }

    def _configure(self, records):
        properties = self._properties | {"log.dirs": records}
        (self.data_dir / "compose.properties").write_text("".join(f"{k}={v}\n" for k, v in properties.items()))
        return "compose.properties"
