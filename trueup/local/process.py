"""Child processes that end with their parent."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self

from runtime.errors import TrueupError

Command = Sequence[str | os.PathLike[str]]
Launch = Callable[..., subprocess.Popen[bytes]]

_POLL_SECONDS = 0.02
_TAIL_BYTES = 4000
_TAIL_LINES = 20

# The watcher leads the child's process group and reads a pipe that only the parent can write to. The kernel closes
# that pipe however the parent ends, whichever thread started the child. The watcher signals its own group rather than
# a process id, which could have been reused; the id only tells it when to stop waiting.
_WATCHER = """
trap '' HUP INT QUIT TERM PIPE
read -r child
read -r _
kill -s "$1" 0
kill -s CONT 0
left=$2
while [ "$left" -gt 0 ] && kill -0 "$child"; do sleep 1; left=$((left - 1)); done
kill -s KILL 0
"""


class LocalServerError(TrueupError):
    """A local server could not be installed or started. The message is written for the user."""

    @classmethod
    def explain(cls, cause: str, output: str, next_step: str) -> Self:
        tail = [f"    {line}" for line in output.strip().splitlines()[-_TAIL_LINES:]]
        return cls("\n".join([cause, *(["Its output ends with:", *tail] if tail else []), next_step]))


class Child:
    """A process, started on construction, that cannot outlive this one.

    It has a process group of its own, so Ctrl-C reaches only the parent, which can then stop its children in order.
    Output is appended to `log`, or shared with the parent if there is none. `env` replaces the environment.
    `user` is a user id and a group id, for a parent that is root. `launch` stands in for `subprocess.Popen`.
    """

    def __init__(
        self,
        name: str,
        command: Command,
        *,
        log: Path | None = None,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        user: tuple[int, int] | None = None,
        pass_fds: Sequence[int] = (),
        stop_signal: signal.Signals = signal.SIGTERM,
        stop_timeout: int = 20,
        launch: Launch = subprocess.Popen,
    ) -> None:
        self.name = name
        self.log = log
        self._stop_signal = stop_signal
        self._stop_timeout = stop_timeout
        with log.open("ab") if log else contextlib.nullcontext() as output:
            self._log_start = output.tell() if output else 0
            self._watcher = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHER, "trueup-watcher", stop_signal.name.removeprefix("SIG"), str(stop_timeout)],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={"PATH": f"{os.defpath}:{os.environ.get('PATH', '')}"},
                cwd="/",
                process_group=0,
            )
            try:
                self._process = launch(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    env=env,
                    cwd=cwd,
                    user=user[0] if user else None,
                    group=user[1] if user else None,
                    extra_groups=[] if user else None,
                    pass_fds=pass_fds,
                    process_group=self._watcher.pid,
                )
            except OSError as error:
                self._end_group()
                raise LocalServerError(
                    f"Could not start {name}: {error}.\nCheck that {command[0]} exists and may be run."
                ) from error
        assert self._watcher.stdin is not None
        self._watcher.stdin.write(b"%d\n" % self.pid)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def returncode(self) -> int | None:
        return self._process.poll()

    @property
    def running(self) -> bool:
        return self.returncode is None

    def send_signal(self, number: signal.Signals) -> None:
        """Signal the process, unless it has ended."""
        self._process.send_signal(number)

    def wait(self, timeout: float | None = None) -> int:
        """Return the exit status, or raise `subprocess.TimeoutExpired`."""
        status = self._process.wait(timeout)
        self._end_group()
        return status

    def stop(self, number: signal.Signals | None = None) -> int:
        """Ask the process to end, kill it if it has not after `stop_timeout` seconds, and return its exit status."""
        self.send_signal(number or self._stop_signal)
        self.send_signal(signal.SIGCONT)  # A paused process cannot act on the request.
        try:
            return self.wait(self._stop_timeout)
        except subprocess.TimeoutExpired:
            return self.kill()

    def kill(self) -> int:
        self._process.kill()
        return self.wait()

    def wait_until(
        self, ready: Callable[[], bool], timeout: float = 60, next_step: str = "Fix the cause and try again."
    ) -> None:
        """Return once `ready()` holds. If the process ends or the time runs out first, stop it and raise."""
        deadline = time.monotonic() + timeout
        try:
            while not ready():
                if not self.running:
                    raise self.error(f"{self.name} exited with status {self.returncode} while starting.", next_step)
                if time.monotonic() > deadline:
                    raise self.error(f"{self.name} was not ready after {timeout:g} seconds.", next_step)
                time.sleep(_POLL_SECONDS)
        except BaseException:
            self.stop()
            raise

    def output(self, last_bytes: int | None = None) -> str:
        """What this process has written to the log, without earlier runs."""
        if self.log is None:
            return ""
        with self.log.open("rb") as file:
            end = file.seek(0, os.SEEK_END)
            file.seek(max(self._log_start, end - last_bytes if last_bytes else 0))
            return file.read().decode(errors="replace")

    def error(self, cause: str, next_step: str) -> LocalServerError:
        where = f" The whole log is {self.log}" if self.log else ""
        return LocalServerError.explain(cause, self.output(_TAIL_BYTES), next_step + where)

    def _end_group(self) -> None:
        # Until the watcher is reaped, its id cannot name another group.
        if self._watcher.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._watcher.pid, signal.SIGKILL)
            self._watcher.communicate()


def run(
    name: str,
    command: Command,
    *,
    log: Path,
    next_step: str,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    user: tuple[int, int] | None = None,
    pass_fds: Sequence[int] = (),
    while_waiting: Callable[[], None] = lambda: None,
) -> None:
    """Run a setup step to its end, and raise if it fails."""
    with Child(name, command, log=log, env=env, cwd=cwd, user=user, pass_fds=pass_fds) as child:
        while child.running:
            while_waiting()
            time.sleep(_POLL_SECONDS)
        if child.returncode != 0:
            raise child.error(f"{name} failed with status {child.returncode}.", next_step)
