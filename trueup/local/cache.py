"""The cache of downloaded programs, shared by every trueup process of a user."""

import fcntl
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import platformdirs

from trueup.local.process import LocalServerError


def directory() -> Path:
    if override := os.environ.get("TRUEUP_CACHE_DIR"):
        return Path(override).expanduser().resolve()
    # Root runs Postgres as another user, who cannot enter root's home.
    return platformdirs.site_cache_path("trueup") if os.geteuid() == 0 else platformdirs.user_cache_path("trueup")


def entry(name: str, fill: Callable[[Path, int], None]) -> Path:
    """The cache's folder `name`, which `fill(folder, lock)` creates the first time.

    It is filled in place, because conda packages embed their path, and counts only once it is marked complete.
    `fill` passes the descriptor `lock` to its child processes, so that one that is still dying holds off the next try.
    """
    folder = directory() / name
    complete = folder / ".complete"
    if complete.exists():
        return folder
    try:
        _make_public(folder.parent)
        lock = (folder.parent / f"{name}.lock").open("w")
    except OSError as error:
        raise LocalServerError(
            f"Cannot write to the cache: {error}.\nSet TRUEUP_CACHE_DIR to a folder that you can write to."
        ) from error
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print(f"Waiting for another process to finish installing {name}", file=sys.stderr)
            fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            shutil.rmtree(folder, ignore_errors=True)
            _make_public(folder)
            fill(folder, lock.fileno())
            complete.touch()
    return folder


def _make_public(folder: Path) -> None:
    """Create what is missing of `folder` so that the user who runs Postgres can enter it, whatever the umask."""
    for path in reversed([folder, *folder.parents]):
        if not path.exists():
            path.mkdir(exist_ok=True)
            path.chmod(0o755)
