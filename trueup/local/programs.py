"""Finds a program on this machine, or installs it from conda-forge."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from trueup.local import cache
from trueup.local.process import Child, LocalServerError

# For each package, the oldest major version that will do and the program that reports it.
_OLDEST = {"postgresql": (15, "postgres"), "openjdk": (17, "java")}
_DEBIAN_POSTGRES = Path("/usr/lib/postgresql")


def find(program: str, package: str, *, major: int | None = None) -> Path:
    """The path of `program`, which the conda-forge package `package` provides.

    A suitable copy on the machine comes first, unless TRUEUP_SYSTEM_PROGRAMS is 0. `major` asks for exactly that major
    version of PostgreSQL or Java.
    """
    if os.environ.get("TRUEUP_SYSTEM_PROGRAMS") != "0":
        for candidate in _on_this_machine(program, package):
            if _is_suitable(candidate, package, major):
                return candidate
    prefix = _install(package, None if major is None or _cached_major(package) == major else major)
    for folder in ("bin", "lib/docker/cli-plugins"):
        if (path := prefix / folder / program).exists():
            return path
    raise LocalServerError(
        f"The package {package} in {prefix} has no program {program}.\n"
        f"Install {program} with the system's package manager, so that it is on PATH."
    )


def _on_this_machine(program: str, package: str) -> Iterator[Path]:
    folders = os.get_exec_path()
    if package == "postgresql":
        folders += sorted(map(str, _DEBIAN_POSTGRES.glob("*/bin")), reverse=True)
    if package == "openjdk" and (home := os.environ.get("JAVA_HOME")):
        folders.append(f"{home}/bin")
    for folder in folders:
        if found := shutil.which(program, path=folder):
            # A versioned program is followed to its own folder, where the rest of that version is.
            yield Path(found).resolve() if package in _OLDEST else Path(found).absolute()


def _is_suitable(path: Path, package: str, major: int | None) -> bool:
    if package not in _OLDEST:
        return True
    oldest, reporter = _OLDEST[package]
    version = _major(path.with_name(reporter))
    return version is not None and (version == major if major else version >= oldest)


def _major(program: Path) -> int | None:
    """None for a program that is missing or does not run, such as the `java` of a Mac without Java."""
    try:
        result = subprocess.run([program, "--version"], capture_output=True, text=True, check=True, timeout=60, cwd="/")
    except (OSError, subprocess.SubprocessError):
        return None
    number = re.search(r"\d+", result.stdout)
    return int(number[0]) if number else None


def _cached_major(package: str) -> int | None:
    return _major(cache.directory() / package / "bin" / _OLDEST[package][1])


def _install(package: str, major: int | None) -> Path:
    if major:
        name, spec = f"{package}-{major}", f"{package} {major}.*"
    else:
        name, spec = package, f"{package} >={_OLDEST[package][0]}" if package in _OLDEST else package

    def fill(prefix: Path, lock: int) -> None:
        print(f"Installing {spec} from conda-forge into {prefix} (first use only)", file=sys.stderr)
        command = [sys.executable, "-P", "-m", "trueup.local.conda", spec, str(prefix), str(prefix.parent / "conda")]
        with Child(f"the installer of {package}", command, pass_fds=[lock]) as installer:
            if installer.wait() != 0:
                raise LocalServerError(
                    f"Could not install {spec} from conda-forge; the installer's error is above.\n"
                    "Check the network (behind a proxy, set HTTPS_PROXY and SSL_CERT_FILE), "
                    f"or install {package} yourself and put it on PATH."
                )

    return cache.entry(name, fill)
