"""Settings, from the environment. docs/settings.md is generated from these fields."""

import os
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, SecretStr, ValidationError, ValidationInfo, field_validator, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from runtime.errors import TrueupError

SignatureScheme = Literal["stripe", "hookdeck", "standard", "svix"]

SECRETS = (
    "DATABASE_URL",
    "STRIPE_API_KEY",
    "STRIPE_METER_KEY",
    "STRIPE_WEBHOOK_SECRET",
    "KAFKA_SASL_PASSWORD",
    "TRUEUP_CONSOLE_PROXY_SECRET",
)
# The last is what `stripe sandbox create` gives.
_KEY_PREFIXES = ("sk_test_", "sk_live_", "rk_test_", "rk_live_", "rkcs_test_")


def _setting(name: str, default: Any, description: str, **bounds: Any) -> Any:
    return Field(default, validation_alias=name, description=description, **bounds)


def _is_live(key: SecretStr) -> bool:
    return "_live_" in key.get_secret_value()[:8]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_ignore_empty=True, case_sensitive=True, frozen=True, allow_inf_nan=False)

    database_url: SecretStr | None = _setting(
        "DATABASE_URL", None, "PostgreSQL 15 or newer, as `postgresql://user:password@host/database`."
    )
    pool_size: int = _setting("TRUEUP_POOL_SIZE", 8, "Most Postgres connections of one process.", ge=2, le=100)

    api_key: SecretStr | None = _setting("STRIPE_API_KEY", None, "A secret or restricted key. Workers need it.")
    meter_key: SecretStr | None = _setting(
        "STRIPE_METER_KEY", None, "The key with which workers send overage to meters. Without it, trueup only reads."
    )
    api_base: str = _setting(
        "STRIPE_API_BASE", "https://api.stripe.com", "Change it for the sandbox and tests.", pattern="^https?://."
    )
    account_id: str | None = _setting(
        "TRUEUP_STRIPE_ACCOUNT",
        None,
        "The key's `acct_` id. With it, a gateway drops other accounts' thin events without a read.",
        pattern=r"^acct_\w+$",
    )
    webhook_secret: SecretStr | None = _setting(
        "STRIPE_WEBHOOK_SECRET", None, "The signer's secret, or several, comma-separated. Gateways need it."
    )
    signature_scheme: SignatureScheme = _setting(
        "TRUEUP_SIGNATURE_SCHEME", "stripe", "Who signs webhooks: `stripe`, `hookdeck`, `standard` or `svix`."
    )

    kafka_servers: str | None = _setting(
        "KAFKA_BOOTSTRAP_SERVERS", None, "`host:port`, comma-separated. Without it, wake-ups stay in the process."
    )
    kafka_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = _setting(
        "KAFKA_SECURITY_PROTOCOL", "PLAINTEXT", "`PLAINTEXT`, `SSL`, `SASL_PLAINTEXT` or `SASL_SSL`."
    )
    kafka_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = _setting(
        "KAFKA_SASL_MECHANISM", "PLAIN", "`PLAIN`, `SCRAM-SHA-256` or `SCRAM-SHA-512`."
    )
    kafka_username: str | None = _setting("KAFKA_SASL_USERNAME", None, "For SASL.")
    kafka_password: SecretStr | None = _setting("KAFKA_SASL_PASSWORD", None, "For SASL.")
    kafka_ca_file: Path | None = _setting("KAFKA_SSL_CA_FILE", None, "PEM roots to trust in place of the system's.")
    kafka_cert_file: Path | None = _setting("KAFKA_SSL_CERT_FILE", None, "PEM client certificate, for mutual TLS.")
    kafka_key_file: Path | None = _setting("KAFKA_SSL_KEY_FILE", None, "Its key, unless it is in the same file.")
    kafka_request_seconds: int | None = _setting(
        "TRUEUP_KAFKA_REQUEST_SECONDS",
        None,
        "The request timeout of every Kafka client. Without it, 3 to 5 s, and for the consumer two sessions.",
        ge=1,
        le=600,
    )
    kafka_session_seconds: int = _setting(
        "TRUEUP_KAFKA_SESSION_SECONDS", 10, "How long a silent worker keeps its partitions.", ge=6, le=300
    )
    topic: str = _setting(
        "TRUEUP_TOPIC", "trueup.reconcile", "The topic, and the consumer group's name.", pattern=r"^[\w.-]{1,200}$"
    )
    changes_topic: str | None = _setting(
        "TRUEUP_CHANGES_TOPIC",
        None,
        "A compacted topic on which workers keep every workspace's entitlement. Give each worker the same.",
        pattern=r"^[\w.-]{1,200}$",
    )
    topic_partitions: int = _setting(
        "TRUEUP_TOPIC_PARTITIONS", 12, "Used when creating a topic. Workers past this number get none.", ge=1
    )
    topic_replication: int | None = _setting(
        "TRUEUP_TOPIC_REPLICATION", None, "Used when creating a topic. Without it, the broker's default.", ge=1
    )

    host: str = _setting("TRUEUP_HOST", "127.0.0.1", "The address that each port binds to.")
    port: int = _setting("TRUEUP_PORT", 8080, "Serves `POST /webhooks/stripe`.", ge=0, le=65535)
    admin_port: int = _setting(
        "TRUEUP_ADMIN_PORT", 9464, "Serves `/metrics`, `/healthz` and `/readyz`. Keep it private.", ge=0, le=65535
    )

    console_port: int = _setting("TRUEUP_CONSOLE_PORT", 9465, "Serves the support console.", ge=1, le=65535)
    console_url: str | None = _setting(
        "TRUEUP_CONSOLE_URL",
        None,
        "Where people reach the console through a proxy, such as `https://billing.example.com`. Without it, the "
        "console answers only as localhost.",
        pattern=r"^https?://[\w.-]+(:\d{1,5})?/?$",
    )
    console_user_header: str | None = _setting(
        "TRUEUP_CONSOLE_USER_HEADER",
        None,
        "For single sign-on: the header in which the proxy names the person's Postgres role.",
        pattern=r"^[\w-]+$",
    )
    console_proxy_secret: SecretStr | None = _setting(
        "TRUEUP_CONSOLE_PROXY_SECRET",
        None,
        "For single sign-on: what the proxy sends as `X-Trueup-Proxy-Secret`. At least 32 characters.",
        min_length=32,
    )

    stripe_rate: float = _setting(
        "TRUEUP_STRIPE_RATE", 20, "Requests a second, for all workers together. Give each the same value.", gt=0
    )
    meter_rate: float | None = _setting(
        "TRUEUP_METER_RATE",
        None,
        "Meter events a second, for all workers together. Without it, 500 with a live key and 5 with a test key.",
        ge=1,
    )
    meter_seconds: float = _setting(
        "TRUEUP_METER_SECONDS", 30, "Between one customer's events for a meter.", gt=0, le=600
    )
    concurrency: int = _setting(
        "TRUEUP_CONCURRENCY", 512, "Most syncs at once in one worker. Half is kept for urgent ones.", ge=2
    )
    lease_seconds: float = _setting(
        "TRUEUP_LEASE_SECONDS",
        30,
        "How long a claim holds, and so how long a dead worker's syncs wait. A read gets two thirds of it.",
        ge=1,
    )
    drain_seconds: float = _setting(
        "TRUEUP_DRAIN_SECONDS", 10, "How long reads in flight may go on after SIGTERM.", ge=0
    )
    sweep_seconds: float = _setting("TRUEUP_SWEEP_SECONDS", 60, "How often stale workspaces are looked for.", gt=0)
    stale_seconds: float = _setting(
        "TRUEUP_STALE_SECONDS",
        3600,
        "The sync age at which the sweep reads a workspace, and how often a stuck one is tried.",
        gt=0,
    )
    scan_seconds: float = _setting(
        "TRUEUP_SCAN_SECONDS",
        2700,
        "Between the starts of account scans; 0 turns them off. Keep it below the stale age, by a scan's duration.",
        ge=0,
    )
    sales_scan_seconds: float = _setting(
        "TRUEUP_SALES_SCAN_SECONDS",
        43200,
        "Between scans for one-off sales that no event brought; 0 turns them off, also for a new purchase's old sales.",
        ge=0,
    )
    events_seconds: float = _setting(
        "TRUEUP_EVENTS_SECONDS", 600, "Between polls of Stripe's event list; 0 turns them off.", ge=0
    )
    history_days: float = _setting(
        "TRUEUP_HISTORY_DAYS", 400, "How long plan changes, and quotas' past windows, are kept.", gt=0, le=36500
    )

    log_level: Literal["debug", "info", "warning", "error"] = _setting(
        "TRUEUP_LOG_LEVEL", "info", "`debug`, `info`, `warning` or `error`."
    )
    log_format: Literal["json", "text"] = _setting("TRUEUP_LOG_FORMAT", "json", "`json` or `text`.")

    @field_validator("api_key", "meter_key")
    @classmethod
    def _is_a_server_key(cls, key: SecretStr | None) -> SecretStr | None:
        if key and not key.get_secret_value().startswith(_KEY_PREFIXES):
            raise ValueError(f"must be one account's key, which starts with one of {', '.join(_KEY_PREFIXES)}")
        return key

    @field_validator("port", "admin_port", "console_port", mode="before")
    @classmethod
    def _is_not_a_service_link(cls, value: object, info: ValidationInfo) -> object:
        """Kubernetes gives every pod NAME_PORT=tcp://... for each Service, such as one named trueup."""
        is_link = isinstance(value, str) and value.startswith(("tcp://", "udp://", "sctp://"))
        return cls.model_fields[str(info.field_name)].default if is_link else value

    @model_validator(mode="after")
    def _sasl_is_complete(self) -> Self:
        if self.kafka_protocol.startswith("SASL") != bool(self.kafka_username and self.kafka_password):
            raise ValueError(
                "KAFKA_SASL_USERNAME, KAFKA_SASL_PASSWORD and a KAFKA_SECURITY_PROTOCOL that starts with SASL "
                "go together: set all or none"
            )
        return self

    @model_validator(mode="after")
    def _proxy_is_complete(self) -> Self:
        if bool(self.console_user_header) != bool(self.console_proxy_secret):
            raise ValueError("TRUEUP_CONSOLE_USER_HEADER and TRUEUP_CONSOLE_PROXY_SECRET go together: set both or none")
        return self

    @model_validator(mode="after")
    def _topics_differ(self) -> Self:
        if self.changes_topic == self.topic:
            raise ValueError("TRUEUP_CHANGES_TOPIC needs another name than TRUEUP_TOPIC, which carries wake-ups")
        return self

    @model_validator(mode="after")
    def _keys_have_one_mode(self) -> Self:
        if self.api_key and self.meter_key and _is_live(self.meter_key) != self.livemode:
            raise ValueError("Of STRIPE_API_KEY and STRIPE_METER_KEY, one is live and one is for tests. Use two alike")
        return self

    @property
    def livemode(self) -> bool | None:
        return _is_live(self.api_key) if self.api_key else None

    def require(self, field: Literal["database_url", "api_key", "meter_key", "webhook_secret"]) -> str:
        value: SecretStr | None = getattr(self, field)
        if not value:
            name = Settings.model_fields[field].validation_alias
            raise TrueupError(f"{name} is not set. Set it, or {name}_FILE to a file that holds it.")
        return value.get_secret_value()

    def require_broker_for_changes(self) -> None:
        if self.changes_topic and not self.kafka_servers:
            raise TrueupError(
                "TRUEUP_CHANGES_TOPIC needs a broker. Set KAFKA_BOOTSTRAP_SERVERS, or give `dev` --kafka."
            )


def load_settings(**overrides: Any) -> Settings:
    """Read the environment. `overrides` are keyed by the variables' names and win over it."""
    try:
        return Settings(**_secrets_from_files() | overrides)
    except ValidationError as error:
        # Never the rejected value: it may be a secret.
        problems = [": ".join([*map(str, e["loc"]), e["msg"].removeprefix("Value error, ")]) for e in error.errors()]
        raise TrueupError("Fix these settings:\n  " + "\n  ".join(problems)) from None


def _secrets_from_files() -> dict[str, Any]:
    found = {}
    for name in SECRETS:
        if path := os.environ.get(f"{name}_FILE"):
            if os.environ.get(name):
                raise TrueupError(f"Both {name} and {name}_FILE are set. Remove one.")
            try:
                found[name] = Path(path).read_text().strip()
            except (OSError, UnicodeError) as error:
                raise TrueupError(f"Cannot read {name}_FILE: {error}. Check its path and permissions.") from None
    return found
