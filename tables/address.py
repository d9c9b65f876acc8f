"""From the DATABASE_URL that an application already has to one for asyncpg.

asyncpg sends every parameter that it does not know to the server, as a setting. That suits `options` and the like, but
the server refuses those that are meant for a client.
"""

import os
import re
import ssl
from dataclasses import dataclass
from urllib.parse import quote, unquote_plus

import asyncpg

from tables.errors import DatabaseError

_CONNECT_SECONDS = 5
_VERIFY = "sslmode=verify-full, and sslrootcert=system or a file"

# These tune another client: libpq, Prisma, Rails or node-postgres. trueup has its own schema, pool and keepalives.
_TUNING = re.compile(
    r"keepalives(_idle|_interval|_count)?|tcp_user_timeout|fallback_application_name|load_balance_hosts|sslcompression"
    r"|sslsni|gssdelegation|schema|pgbouncer|connection_limit|(pool|socket)_timeout|statement_cache_size"
    r"|max_(idle_)?connection_lifetime|pool|encoding|prepared_statements|uselibpqcompat"
)
# Demands that asyncpg cannot meet: the values that demand nothing, libpq's variable, and what to ask for instead.
_DEMANDS = {
    "channel_binding": (("disable", "prefer"), "PGCHANNELBINDING", f"For the same protection, use {_VERIFY}"),
    "gssencmode": (("disable", "prefer"), "PGGSSENCMODE", f"To encrypt with TLS, use {_VERIFY}"),
    "require_auth": ((), "PGREQUIREAUTH", f"To be sure of the server, use {_VERIFY}"),
    "requirepeer": ((), "PGREQUIREPEER", "Keep the socket in a folder that only the server can write"),
    "requiressl": (("0",), "PGREQUIRESSL", "Use sslmode=require"),
    "sslcertmode": (("allow",), "PGSSLCERTMODE", "Give or leave out sslcert and sslkey"),
    "sslcrldir": ((), "PGSSLCRLDIR", "Name the file with sslcrl"),
    "ssl": (("0", "false"), "", f"Use {_VERIFY}"),
    "sslaccept": (("accept_invalid_certs",), "", f"Use {_VERIFY}"),
    "sslidentity": ((), "", "Convert it to PEM files, and name them with sslcert and sslkey"),
}
# asyncpg's complaints that quote nothing but a parameter's own value. Others may quote part of the password.
_is_quotable = re.compile(r"`ssl|direct TLS|target_session_attrs|gsslib|Unsupported TLS").match


@dataclass(frozen=True)
class Address:
    url: str
    connect_seconds: float
    has_choice: bool  # Of hosts, with no word on which to take.


def read_address(given: str) -> Address:
    base, _, query = given.partition("?")
    base = re.sub(r"^(postgres(?:ql)?)\+\w+://", r"\1://", base)  # SQLAlchemy names its driver there.
    pairs = [pair.partition("=") for pair in query.split("&") if pair]
    if not all(equals for _, equals, _ in pairs):
        raise unusable(ValueError())
    # Values stay encoded as they were given.
    parameters = {name: value for name, _, value in pairs if value and not _TUNING.fullmatch(name)}

    for name, (harmless, variable, instead) in _DEMANDS.items():
        source = f"{name} in DATABASE_URL" if name in parameters else variable
        if (value := parameters.pop(name, os.environ.get(variable))) and value not in harmless:
            raise DatabaseError(f"trueup cannot meet the demand of {source}. {instead}; then leave it out for trueup.")
    if parameters.get("sslrootcert", os.environ.get("PGSSLROOTCERT")) == "system":
        parameters |= _system_authorities(parameters.get("sslmode", os.environ.get("PGSSLMODE")))
    for name in parameters.keys() & {"sslrootcert", "sslcert", "sslkey", "sslcrl"}:
        if not os.access(path := unquote_plus(parameters[name]), os.R_OK):
            raise DatabaseError(f"Cannot read {path}, the {name} in DATABASE_URL. Check its path and permissions.")
    if not (seconds := parameters.pop("connect_timeout", "0")).isdecimal():
        raise DatabaseError("connect_timeout in DATABASE_URL must be a whole number of seconds.")

    url = f"{base}?{'&'.join(map('='.join, parameters.items()))}".removesuffix("?")
    hosts = base.rpartition("@")[2] + unquote_plus(parameters.get("host", ""))
    return Address(url, int(seconds) or _CONNECT_SECONDS, "," in hosts and "target_session_attrs" not in parameters)


def _system_authorities(mode: str | None) -> dict[str, str]:
    # As libpq has it: anyone can get a public authority's certificate for some name, so the name must be checked.
    if mode not in (None, "verify-full"):
        raise DatabaseError("sslrootcert=system needs sslmode=verify-full. Set that in DATABASE_URL.")
    if not (bundle := ssl.get_default_verify_paths().cafile):
        raise DatabaseError(
            "sslrootcert=system needs one file of the system's authorities, and Python knows of none. "
            "Name it in SSL_CERT_FILE, such as /etc/ssl/certs/ca-certificates.crt."
        )
    return {"sslmode": "verify-full", "sslrootcert": quote(bundle)}


def unusable(error: ValueError | ssl.SSLError) -> DatabaseError:
    """Why no connection was made, where waiting would not help."""
    said = str(error).partition("\n")[0]
    if isinstance(error, ssl.SSLCertVerificationError):
        return DatabaseError(
            f"Postgres's certificate is not trusted ({error.verify_message}). Check that sslrootcert in DATABASE_URL "
            "holds the authority that signed it, and that it names this host."
        )
    if isinstance(error, ssl.SSLError):
        return DatabaseError(
            "Cannot load the TLS files in DATABASE_URL. They must be PEM, and sslcert is a client's certificate, with "
            "its key in sslkey. What Prisma calls sslcert is sslrootcert here."
        )
    if isinstance(error, asyncpg.ClientConfigurationError):
        if said.startswith("root certificate"):
            return DatabaseError(
                "The sslmode in DATABASE_URL needs an authority to trust. Add sslrootcert=FILE, or for a public "
                "authority sslrootcert=system with sslmode=verify-full."
            )
        if _is_quotable(said):
            return DatabaseError(f"Fix DATABASE_URL: {said}.")
    return DatabaseError(
        "DATABASE_URL is not a Postgres address. Write it as postgresql://user:password@host:port/database, and "
        "percent-encode any of @ / ? # in the password."
    )
