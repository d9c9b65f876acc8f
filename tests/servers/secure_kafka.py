"""A local Kafka with a SASL_SSL listener, and its certificates, users and rights."""

import asyncio
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from aiokafka.conn import create_conn
from aiokafka.protocol.admin import CreateAclsRequest, DescribeAclsRequest

from tests.servers.killable import Kafka
from trueup.local import programs
from trueup.local.ports import HOST
from trueup.local.process import LocalServerError, run

USERNAME = "trueup"
LIMITED_USERNAME = "trueup-limited"
CA_FILE = "tls/ca.pem"

_SCRAM = ("SCRAM-SHA-256", "SCRAM-SHA-512")

# Numbers from Kafka's protocol.
_TOPIC, _GROUP = 2, 3
_READ, _WRITE, _DESCRIBE = 3, 4, 8
_LITERAL = _ALLOW = 3
_LIMITED_RIGHTS = ((_TOPIC, _DESCRIBE), (_TOPIC, _READ), (_TOPIC, _WRITE), (_GROUP, _DESCRIBE), (_GROUP, _READ))


class SecureKafka(Kafka):
    """The extra listener takes PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512. There `username` may do anything, and
    `limited_username` may describe, read and write topics and groups but create no topic. Both use `password`.
    """

    username = USERNAME
    limited_username = LIMITED_USERNAME

    def __init__(self, data_dir):
        super().__init__(data_dir)
        self.secure_bootstrap_servers = f"{HOST}:{self._choose_port('SASL_SSL')}"
        self.ca_file = self.data_dir / CA_FILE

    def _start(self, lock):
        create_certificates(self.data_dir, self.password, self.log)
        super()._start(lock)
        grant_limited_rights(self.port)

    def _format(self, launch, lock):
        super()._format(launch, lock, *format_options(self.password))

    def _configure(self, records):
        name = super()._configure(records)
        # Of two lines for one setting, the later holds.
        with (self.data_dir / name).open("a") as file:
            file.writelines(f"{key}={value}\n" for key, value in settings(self.password).items())
        return name


def settings(password: str) -> dict[str, str]:
    login = "org.apache.kafka.common.security.{} required{};"
    users = f' user_{USERNAME}="{password}" user_{LIMITED_USERNAME}="{password}"'
    scram = login.format("scram.ScramLoginModule", "")
    return {
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL",
        "sasl.enabled.mechanisms": ",".join(["PLAIN", *_SCRAM]),
        "listener.name.sasl_ssl.plain.sasl.jaas.config": login.format("plain.PlainLoginModule", users),
        **{f"listener.name.sasl_ssl.{mechanism.lower()}.sasl.jaas.config": scram for mechanism in _SCRAM},
        "ssl.keystore.type": "PKCS12",
        "ssl.keystore.location": "tls/keys.p12",
        "ssl.keystore.password": password,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        # The plain listeners, which the node itself uses, know everyone as ANONYMOUS.
        "super.users": f"User:ANONYMOUS;User:{USERNAME}",
    }


def format_options(password: str) -> list[str]:
    return [
        f"--add-scram={mechanism}=[name={user},password={password}]"
        for mechanism in _SCRAM
        for user in (USERNAME, LIMITED_USERNAME)
    ]


def create_certificates(data_dir: Path, password: str, log: Path) -> None:
    """Make a certificate authority and the broker's certificate, unless `data_dir` has them."""
    folder = (data_dir / CA_FILE).parent
    if folder.exists():
        return
    draft = folder.with_suffix(".new")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    keytool = [str(programs.find("keytool", "openjdk")), "-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC"]
    key = "-genkeypair -keyalg EC -validity 3650"
    for step in (
        # Python 3.13 rejects an authority whose constraints are not critical or that states no key usage.
        f"{key} -alias ca -dname CN=trueup-local-ca -ext bc:critical=ca:true -ext ku:critical=keyCertSign",
        f"{key} -alias broker -dname CN={HOST} -signer ca -ext san=ip:{HOST},dns:localhost -ext eku=serverAuth",
        "-exportcert -alias ca -rfc -file ca.pem",
        # With two keys in the store, the broker might present the authority's.
        "-delete -alias ca",
    ):
        command = [*keytool, *step.split(), "-keystore", "keys.p12", "-storepass", password]
        run("keytool", command, log=log, next_step="Check that Java is complete.", cwd=draft)
    draft.rename(folder)


def grant_limited_rights(port: int) -> None:
    # On a thread of its own, because the caller's may be running an event loop.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, _grant(port)).result()


async def _grant(port: int) -> None:
    # aiokafka's admin client has no calls for these requests.
    connection = await create_conn(HOST, port)
    try:
        for resource, operation in _LIMITED_RIGHTS:
            right = (resource, "*", _LITERAL, f"User:{LIMITED_USERNAME}", "*", operation, _ALLOW)
            [(error, message)] = (await connection.send(CreateAclsRequest(*right))).creation_responses
            if error:
                raise LocalServerError(
                    f"Kafka refused rights to {LIMITED_USERNAME}: {message} (error {error}).\n"
                    "Delete its data directory to start afresh."
                )
        # The controller answers before the broker has applied the rights, which it does in order.
        async with asyncio.timeout(30):
            while True:
                if (await connection.send(DescribeAclsRequest(*right))).resources:
                    return
                await asyncio.sleep(0.02)
    finally:
        connection.close()
