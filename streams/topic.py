"""Reaching the broker, and making sure of the topic."""

import asyncio
import re
import ssl
from collections.abc import AsyncIterator, Coroutine, Mapping
from contextlib import asynccontextmanager, closing
from typing import Any

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.conn import collect_hosts, create_conn
from aiokafka.protocol.metadata import MetadataRequest

from runtime.errors import TrueupError
from runtime.settings import Settings
from streams.private.admin import create_topic

# One request gets less than the whole, so that a frozen bootstrap server leaves time for the next.
_REQUEST_SECONDS = 4
_ADMIN_SECONDS = 10
_CLOSE_SECONDS = 1
# An old wake-up is worth nothing: the timer has long since sent another.
_WAKEUPS = {"retention.ms": str(3600 * 1000)}

_SERVER = re.compile(r"(?:[\w.-]+|\[[0-9A-Fa-f:.]+\])(?::(\d{1,5}))?")
# The event loop keeps only weak references to tasks.
_closing: set[asyncio.Task[Any]] = set()


class KafkaError(TrueupError):
    """The broker or the topic cannot be used."""


def servers(settings: Settings) -> list[str]:
    if not settings.kafka_servers:
        return []
    found = settings.kafka_servers.replace(",", " ").split()
    if not found or not all((match := _SERVER.fullmatch(server)) and int(match[1] or 0) < 65536 for server in found):
        # Not quoted: a URL may hold a password.
        raise TrueupError(
            "KAFKA_BOOTSTRAP_SERVERS must be host:port, comma-separated, with no scheme or user in front."
        )
    return found


def tls_context(settings: Settings) -> ssl.SSLContext | None:
    if not settings.kafka_protocol.endswith("SSL"):
        return None
    try:
        context = ssl.create_default_context(cafile=settings.kafka_ca_file)
        if settings.kafka_cert_file:
            # With no password given, an encrypted key would wait for one at the terminal.
            context.load_cert_chain(settings.kafka_cert_file, settings.kafka_key_file, password="")
    except OSError as error:
        raise TrueupError(
            f"Cannot load the KAFKA_SSL_* files: {error}. Check that they exist and are unencrypted PEM."
        ) from None
    return context


def client_options(settings: Settings, request_seconds: int = _REQUEST_SECONDS) -> dict[str, Any]:
    return {
        "request_timeout_ms": (settings.kafka_request_seconds or request_seconds) * 1000,
        "bootstrap_servers": servers(settings),
        "client_id": "trueup",
        "security_protocol": settings.kafka_protocol,
        "ssl_context": tls_context(settings),
        "sasl_mechanism": settings.kafka_mechanism,
        "sasl_plain_username": settings.kafka_username,
        "sasl_plain_password": settings.kafka_password and settings.kafka_password.get_secret_value(),
    }


async def close_within(seconds: float, close: Coroutine[Any, Any, object]) -> None:
    """Wait this long at most, and leave the rest to finish by itself.

    With the broker away, aiokafka and Faust can take minutes to close. They also swallow a cancellation that arrives
    meanwhile, so it must not reach them.
    """
    task = asyncio.create_task(close)
    _closing.add(task)
    task.add_done_callback(_closing.discard)
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    await asyncio.wait([task], timeout=seconds)


@asynccontextmanager
async def admin(settings: Settings) -> AsyncIterator[AIOKafkaAdminClient]:
    client = AIOKafkaAdminClient(**client_options(settings))
    try:
        async with asyncio.timeout(_ADMIN_SECONDS):
            await client.start()
            yield client
    except (errors.KafkaError, OSError, ValueError) as error:
        raise KafkaError(f"Cannot use Kafka at {settings.kafka_servers}: {await _diagnose(settings, error)}") from error
    finally:
        await close_within(_CLOSE_SECONDS, client.close())


async def _diagnose(settings: Settings, error: Exception) -> str:
    """aiokafka says "unable to bootstrap" whatever went wrong, so connect once more to learn the cause."""
    options = client_options(settings)

    async def attempt(host: str, port: int) -> str | None:
        try:
            async with asyncio.timeout(_REQUEST_SECONDS / 2):
                connection = await create_conn(host, port, **options)
                # A listener that wants a login hangs up only at the first real request.
                with closing(connection):
                    await connection.send(MetadataRequest([]))
        except (errors.KafkaError, OSError, ValueError) as cause:
            return _explain(settings, cause)
        return None

    hosts = collect_hosts(options.pop("bootstrap_servers"), randomize=False)
    problems = await asyncio.gather(*(attempt(host, port) for host, port, _ in hosts))
    if all(problems):
        return " ".join(dict.fromkeys(map(str, problems)))
    return (
        f"it accepts connections, but a request failed ({describe(error)}). Unless it is just starting, check that "
        "the addresses in its advertised.listeners can be reached from here."
    )


def _explain(settings: Settings, error: Exception) -> str:
    match error:
        case errors.SaslAuthenticationFailed():
            return (
                f"it refused the login of {settings.kafka_username}. "
                "Check KAFKA_SASL_USERNAME, KAFKA_SASL_PASSWORD and KAFKA_SASL_MECHANISM."
            )
        case errors.UnsupportedSaslMechanismError():
            return f"it does not offer {settings.kafka_mechanism}. Check KAFKA_SASL_MECHANISM."
        case ssl.SSLCertVerificationError():
            return (
                f"its certificate is not trusted ({error.verify_message}). Check that KAFKA_SSL_CA_FILE holds the "
                "authority that signed it, and that it names this host."
            )
        case TimeoutError():
            return "it does not answer. Check that it is up, and that no firewall is in between."
        case ssl.SSLError() | ConnectionResetError() | errors.KafkaError() | ValueError():
            return (
                f"it broke off the handshake. Unless it is just stopping, check that this listener speaks "
                f"{settings.kafka_protocol} (KAFKA_SECURITY_PROTOCOL), and whether it wants KAFKA_SSL_CERT_FILE."
            )
    return f"{describe(error)}. Check that it is up, and KAFKA_BOOTSTRAP_SERVERS."


def describe(error: BaseException) -> str:
    return "no answer in time" if isinstance(error, TimeoutError) else str(error) or type(error).__name__


async def count_partitions(client: AIOKafkaAdminClient, topic: str) -> int:
    """0 if the topic is missing. Asking for it by name could make the broker create it with its own defaults."""
    return next((len(t["partitions"]) for t in await client.describe_topics() if t["topic"] == topic), 0)


async def ensure_topic(settings: Settings, name: str | None = None, config: Mapping[str, str] = _WAKEUPS) -> bool:
    """Create a topic, by default that of wake-ups, unless it exists. Returns whether this call did."""
    name = name or settings.topic
    async with admin(settings) as client:
        if await count_partitions(client, name):
            return False
        error, reason = await create_topic(client, name, settings.topic_partitions, settings.topic_replication, config)
        if error in (errors.NoError, errors.TopicAlreadyExistsError):
            # The controller answers before a broker knows of it, and a client that asked now would report a fault.
            while not await count_partitions(client, name):
                await asyncio.sleep(0.05)
            return error is errors.NoError
    if error in (errors.TopicAuthorizationFailedError, errors.ClusterAuthorizationFailedError):
        raise KafkaError(
            f"Topic {name} is missing or hidden, and this Kafka user is not permitted to create it. Have it "
            f"created with {settings.topic_partitions} partitions, or run `trueup topic` as a user who may."
        )
    raise KafkaError(
        f"Kafka would not create topic {name}: {reason} Check TRUEUP_TOPIC_PARTITIONS and TRUEUP_TOPIC_REPLICATION."
    )
