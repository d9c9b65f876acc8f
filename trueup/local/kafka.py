"""A local Apache Kafka: one KRaft node that is both broker and controller."""

import base64
import secrets
import shutil
from pathlib import Path

from trueup.local import java, programs
from trueup.local.ports import HOST
from trueup.local.process import Child, run
from trueup.local.server import Server, write_private

VERSION = "4.4.0"

_ARTIFACTS = (
    f"org.apache.kafka:kafka_2.13:{VERSION}",
    # Kafka's jars include no logging back end, and this one starts quickest.
    "org.slf4j:slf4j-api:2.0.17",
    "org.slf4j:slf4j-simple:2.0.17",
)

_JAVA_OPTIONS = (
    "-Xms128m",
    "-Xmx512m",
    # The first compiler tier and the serial collector start faster, and leave the cores to what is being run.
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-XX:-UsePerfData",
    "-Djava.awt.headless=true",
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=yyyy-MM-dd HH:mm:ss.SSS",
)

# Logged once the broker is unfenced and every listener accepts requests.
_READY = "Kafka Server started"

_SETTINGS = {
    "process.roles": "broker,controller",
    "node.id": "1",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
    "auto.create.topics.enable": "false",
    "group.initial.rebalance.delay.ms": "0",
    "offsets.topic.num.partitions": "2",
    "offsets.topic.replication.factor": "1",
    "transaction.state.log.num.partitions": "1",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "share.coordinator.state.topic.replication.factor": "1",
    "share.coordinator.state.topic.min.isr": "1",
    "log.cleaner.dedupe.buffer.size": str(4 << 20),  # The default is 128 MiB, allocated at start.
    "num.network.threads": "2",
    "num.io.threads": "4",
    # Start-up and shutdown each wait for a few heartbeats.
    "broker.heartbeat.interval.ms": "200",
    # After a crash the node cannot register again until its old session has run out. The default is 9 seconds.
    "broker.session.timeout.ms": "3000",
}


class Kafka(Server):
    """A broker that creates no topic by itself."""

    name = "Kafka"

    def __init__(self, data_dir: Path) -> None:
        super().__init__(data_dir)
        self.port = self._choose_port("PLAINTEXT")
        self._choose_port("CONTROLLER")

    @property
    def bootstrap_servers(self) -> str:
        return f"{HOST}:{self.port}"

    def _start(self, lock: int) -> None:
        runtime = programs.find("java", "openjdk")
        jars = java.libraries(runtime, f"kafka-{VERSION}", _ARTIFACTS)
        launch = [str(runtime), *_JAVA_OPTIONS, "-cp", f"{jars}/*"]
        if not (self.data_dir / "records").exists():
            self._format(launch, lock)
        child = self._child = Child(
            self.name,
            [*launch, "kafka.Kafka", self._configure("records")],
            log=self.log,
            cwd=self.data_dir,
            pass_fds=[lock],
        )
        child.wait_until(
            lambda: _READY in child.output(), 120, f"Fix the cause, or delete {self.data_dir} to start afresh."
        )

    def _format(self, launch: list[str], lock: int, *options: str) -> None:
        """Format under another name, so that an interrupted first start leaves nothing half made."""
        draft = self.data_dir / "records.new"
        shutil.rmtree(draft, ignore_errors=True)
        cluster_id = base64.urlsafe_b64encode(secrets.token_bytes(16)).decode().rstrip("=")
        command = [*launch, "kafka.tools.StorageTool", "format", f"--cluster-id={cluster_id}"]
        command += ["--config", self._configure(draft.name), *options]
        run(
            "Formatting Kafka's storage",
            command,
            log=self.log,
            next_step="Fix the cause, or choose another data directory.",
            cwd=self.data_dir,
            pass_fds=[lock],
        )
        draft.rename(self.data_dir / "records")

    def _configure(self, records: str) -> str:
        """Write the settings and return the file's name. Paths are relative to `data_dir`, so none needs escaping."""
        listeners = {name: f"{name}://{HOST}:{port}" for name, port in self._ports.items()}
        settings = _SETTINGS | {
            "log.dirs": records,
            "listeners": ",".join(listeners.values()),
            "advertised.listeners": ",".join(listeners.values()),
            "controller.quorum.voters": f"1@{HOST}:{self._ports['CONTROLLER']}",
        }
        file = self.data_dir / "server.properties"
        write_private(file, "".join(f"{name}={value}\n" for name, value in settings.items()))
        return file.name
