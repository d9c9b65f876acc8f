"""A Java runtime, and libraries for it resolved by Maven."""

import hashlib
import os
import re
import shutil
import ssl
import struct
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from trueup.local import cache, programs
from trueup.local.process import run

_COPY_DEPENDENCIES = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
_TRUST_STORE_PASSWORD = "changeit"  # It guards nothing: the store holds public certificates.
_PROGRESS_SECONDS = 2


def libraries(java: Path, name: str, artifacts: Sequence[str]) -> Path:
    """The folder of jars for `artifacts` (each `group:artifact:version`) and all that they need."""

    def fill(folder: Path, lock: int) -> None:
        maven = programs.find("mvn", "maven")
        print(f"Downloading {name} with Maven into {folder} (first use only)", file=sys.stderr)
        (folder / "pom.xml").write_text(_pom(artifacts))
        repository = folder / "repository"
        options = [os.environ.get("MAVEN_OPTS", ""), "-XX:TieredStopAtLevel=1", *_trust_options(java, folder)]
        run(
            f"Downloading {name}",
            [maven, "--batch-mode", f"-Dmaven.repo.local={repository}", _COPY_DEPENDENCIES, "-DoutputDirectory=jars"],
            log=folder / "maven.log",
            next_step="Check the network. Maven reads proxies and mirrors from ~/.m2/settings.xml.",
            # Maven's launcher is a shell script that needs the system's basic tools.
            env=os.environ
            | {
                "JAVA_HOME": _home(java),
                "MAVEN_OPTS": " ".join(options),
                "PATH": f"{os.environ.get('PATH', '')}:{os.defpath}",
            },
            cwd=folder,
            pass_fds=[lock],
            while_waiting=_Progress(folder / "maven.log"),
        )
        shutil.rmtree(repository)

    # The digest gives a changed list of artifacts a folder of its own.
    digest = hashlib.sha256(" ".join(artifacts).encode()).hexdigest()[:8]
    return cache.entry(f"{name}-{digest}", fill) / "jars"


class _Progress:
    def __init__(self, log: Path) -> None:
        self._log = log
        self._shown_at = time.monotonic()

    def __call__(self) -> None:
        if time.monotonic() - self._shown_at >= _PROGRESS_SECONDS:
            self._shown_at = time.monotonic()
            print(f"  {self._log.read_bytes().count(b'Downloaded from')} files so far", file=sys.stderr)


def _pom(artifacts: Sequence[str]) -> str:
    dependency = "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"
    return (
        "<project><modelVersion>4.0.0</modelVersion><groupId>trueup</groupId><artifactId>local</artifactId>"
        "<version>1</version><packaging>pom</packaging><dependencies>"
        + "".join(dependency.format(*artifact.split(":")) for artifact in artifacts)
        + "</dependencies></project>"
    )


def _home(java: Path) -> str:
    """Asks Java itself, because the program on PATH may be a launcher that lives elsewhere."""
    settings = subprocess.run([java, "-XshowSettings:properties", "-version"], capture_output=True, text=True).stderr
    home = re.search(r"java\.home = (.+)", settings)
    return home[1] if home else str(java.resolve().parent.parent)


def _trust_options(java: Path, folder: Path) -> list[str]:
    """Options that make a Java running in `folder` trust what Python trusts.

    Java ignores SSL_CERT_FILE, and a downloaded Java also ignores the machine's certificates, so behind a proxy that
    re-signs TLS it could fetch nothing.
    """
    bundle = ssl.get_default_verify_paths().cafile
    if bundle is None or not ("SSL_CERT_FILE" in os.environ or java.is_relative_to(cache.directory())):
        return []
    certificates = ssl.create_default_context(cafile=bundle).get_ca_certs(binary_form=True)
    (folder / "trust.jks").write_bytes(_trust_store(certificates))
    return ["-Djavax.net.ssl.trustStore=trust.jks", f"-Djavax.net.ssl.trustStorePassword={_TRUST_STORE_PASSWORD}"]


def _trust_store(certificates: Sequence[bytes]) -> bytes:
    """A JKS file. keytool would need one start of Java for each of some 150 certificates."""

    def text(value: str) -> bytes:
        return struct.pack(">H", len(value)) + value.encode()

    version, trusted_certificate, created_at = 2, 2, 0
    body = struct.pack(">III", 0xFEEDFEED, version, len(certificates))
    for number, certificate in enumerate(certificates):
        body += struct.pack(">I", trusted_certificate) + text(str(number)) + struct.pack(">Q", created_at)
        body += text("X.509") + struct.pack(">I", len(certificate)) + certificate
    # The format fixes this salt.
    signed = _TRUST_STORE_PASSWORD.encode("utf-16-be") + b"Mighty Aphrodite" + body
    return body + hashlib.sha1(signed, usedforsecurity=False).digest()
