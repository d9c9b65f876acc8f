"""A release, installed from git into an environment of its own, for upgrades to start from."""

import subprocess
import sys
from pathlib import Path

from trueup.local import cache
from trueup.local.process import run

# By schema version.
COMMITS = {9: "296f539", 15: "c9d6027"}
LATEST = max(COMMITS)

_ROOT = Path(__file__).parents[1]


def is_in_history() -> bool:
    """False in an archive or a shallow clone."""
    command = ["git", "-C", str(_ROOT), "cat-file", "-e", f"{COMMITS[min(COMMITS)]}^{{commit}}"]
    return (_ROOT / ".git").exists() and subprocess.call(command, stderr=subprocess.DEVNULL) == 0


def python(version: int = LATEST) -> Path:
    """The interpreter that has the release, with the versions that it pinned."""
    commit = COMMITS[version]

    def fill(folder: Path, lock: int) -> None:
        print(f"Installing trueup {commit} into {folder} (first use only)", file=sys.stderr)
        source, env = folder / "source", folder / "env"
        source.mkdir()
        for command in (
            ("git", "-C", _ROOT, "archive", "--output", folder / "source.tar", commit),
            ("tar", "-xf", folder / "source.tar", "-C", source),
            (sys.executable, "-m", "venv", env),
            (env / "bin/python", "-m", "pip", "install", "-c", source / "constraints.txt", source),
        ):
            run(
                f"Installing trueup {commit}",
                command,
                log=folder / "log",
                next_step="It needs a clone with the whole history: git fetch --unshallow.",
                pass_fds=[lock],
            )

    return cache.entry(f"release-{commit}-{sys.implementation.cache_tag}", fill) / "env/bin/python"
