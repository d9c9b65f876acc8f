"""Proof that a webhook came from Stripe, or from the forwarder named in the settings. Always on the raw bytes."""

import base64
import binascii
import hmac
import re
import time
from collections.abc import Iterable, Mapping

from runtime.errors import TrueupError
from runtime.settings import SignatureScheme

TOLERANCE_SECONDS = 300

_is_timestamp = re.compile(r"[0-9]{1,12}").fullmatch


class SignatureError(Exception):
    """The message is safe to log and to send back."""


def split_secrets(secrets: str) -> list[str]:
    return [secret.strip() for secret in secrets.split(",") if secret.strip()]


class Verifier:
    def __init__(self, scheme: SignatureScheme, secrets: str) -> None:
        self._scheme = scheme
        try:
            self._keys = [
                base64.b64decode(secret.removeprefix("whsec_").rstrip("=") + "==")
                if scheme in ("standard", "svix")
                else secret.encode()
                for secret in split_secrets(secrets)
            ]
        except (binascii.Error, ValueError):
            self._keys = []
        # Anyone could sign with an empty key.
        if not self._keys or not all(self._keys):
            raise TrueupError(f"STRIPE_WEBHOOK_SECRET is not a {scheme} signing secret. Copy it again from the signer.")

    def verify(self, headers: Mapping[str, str], body: bytes) -> None:
        """`headers` must be case-insensitive."""
        if self._scheme == "stripe":
            self._stripe(headers, body)
        elif self._scheme == "hookdeck":
            self._hookdeck(headers, body)
        else:
            self._standard(headers, body)

    def _stripe(self, headers: Mapping[str, str], body: bytes) -> None:
        fields = [field.strip().partition("=") for field in _header(headers, "Stripe-Signature").split(",")]
        timestamp = next((value for key, _, value in fields if key == "t"), "")
        digests = self._digests(_raw(timestamp) + b"." + body)
        _match((digest.hex().encode() for digest in digests), [value for key, _, value in fields if key == "v1"])
        _check_age(timestamp)

    def _hookdeck(self, headers: Mapping[str, str], body: bytes) -> None:
        # Hookdeck signs no time. A replay is harmless: it is a duplicate, or at worst a reason to look.
        given = [_header(headers, "X-Hookdeck-Signature"), headers.get("X-Hookdeck-Signature-2", "")]
        _match(map(base64.b64encode, self._digests(body)), given)

    def _standard(self, headers: Mapping[str, str], body: bytes) -> None:
        # Svix sends either set of names, depending on the sender's plan.
        prefix = "svix" if "svix-signature" in headers else "webhook"
        signatures, message_id, timestamp = (
            _header(headers, f"{prefix}-{n}") for n in ("signature", "id", "timestamp")
        )
        digests = self._digests(_raw(f"{message_id}.{timestamp}.") + body)
        _match(map(base64.b64encode, digests), [s[3:] for s in signatures.split() if s.startswith("v1,")])
        _check_age(timestamp)

    def _digests(self, message: bytes) -> Iterable[bytes]:
        return (hmac.digest(key, message, "sha256") for key in self._keys)


def _header(headers: Mapping[str, str], name: str) -> str:
    if not (value := headers.get(name)):
        raise SignatureError(f"the {name} header is missing; check TRUEUP_SIGNATURE_SCHEME")
    return value


def _raw(text: str) -> bytes:
    return text.encode(errors="replace")


def _match(expected: Iterable[bytes], given: list[str]) -> None:
    if not any(hmac.compare_digest(right, _raw(candidate)) for right in expected for candidate in given):
        raise SignatureError("no signature matches; check STRIPE_WEBHOOK_SECRET, and that nothing rewrites the body")


def _check_age(timestamp: str) -> None:
    if not _is_timestamp(timestamp) or abs(time.time() - int(timestamp)) > TOLERANCE_SECONDS:
        raise SignatureError(
            f"the signature's time is over {TOLERANCE_SECONDS} s from ours; check this machine's clock or, behind a "
            "forwarder that retries late, TRUEUP_SIGNATURE_SCHEME"
        )
