"""What the local servers share: a data folder with one user at a time, its settings, and starting and stopping."""

import fcntl
import json
import os
import secrets
import time
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Self

from trueup.local.ports import free_port, is_free
from trueup.local.process import Child, LocalServerError

# Long enough for a server whose parent was killed to finish stopping.
_LOCK_WAIT_SECONDS = 10


class Server(ABC):
    """A server whose ports and password are known from construction and kept with its data."""

    name: str

    def __init__(self, data_dir: Path) -> None:
        self.data_dir = data_dir.expanduser().resolve()
        self.log = self.data_dir / f"{self.name.lower()}.log"
        self._child: Child | None = None
        self._settings_file = self.data_dir / f"{self.name.lower()}.json"
        try:
            self._settings = json.loads(self._settings_file.read_text())
        except FileNotFoundError:
            self._settings = {"password": secrets.token_hex(16), "ports": {}}
        except (OSError, ValueError) as error:
            raise self._unusable(error) from error
        self.password: str = self._settings["password"]
        self._ports: dict[str, int] = {}

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.running

    @property
    def pid(self) -> int:
        if self._child is None:
            raise LocalServerError(f"{self.name} is not running. Call start() first.")
        return self._child.pid

    def start(self) -> None:
        """Return once clients can use the server. Does nothing if it is running."""
        if self.running:
            return
        self.stop()
        try:
            self.data_dir.mkdir(parents=True, exist_ok=True)
            lock = (self.data_dir / f"{self.name.lower()}.lock").open("w")
        except OSError as error:
            raise self._unusable(error) from error
        # The server's processes inherit the lock, so it is held until the last of them has ended.
        with lock:
            self._acquire(lock.fileno())
            for port in self._ports.values():
                if not is_free(port):
                    raise LocalServerError(
                        f"{self.name} cannot listen on port {port}.\nStop what is using it, or start again for another."
                    )
            self._save_settings()
            try:
                self._start(lock.fileno())
            except BaseException:
                self.stop()
                raise

    def stop(self) -> None:
        """Shut down cleanly. Does nothing if the server is not running."""
        if self._child is not None:
            self._child.stop()
            self._child = None

    @abstractmethod
    def _start(self, lock: int) -> None:
        """Set `_child` to the server, which inherits the descriptor `lock`, and wait until it is ready."""

    def _choose_port(self, purpose: str) -> int:
        last: int | None = self._settings["ports"].get(purpose)
        self._ports[purpose] = last if last and is_free(last) else free_port()
        return self._ports[purpose]

    def _acquire(self, lock: int) -> None:
        deadline = time.monotonic() + _LOCK_WAIT_SECONDS
        while True:
            try:
                return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise LocalServerError(
                        f"Another {self.name} is using {self.data_dir}.\nStop it, or choose another data directory."
                    ) from None
                time.sleep(0.05)

    def _save_settings(self) -> None:
        if self._settings_file.exists():
            # Another process may have created the data since this object was constructed.
            self.password = self._settings["password"] = json.loads(self._settings_file.read_text())["password"]
        self._settings["ports"] |= self._ports
        write_private(self._settings_file, json.dumps(self._settings))

    def _unusable(self, error: Exception) -> LocalServerError:
        return LocalServerError(f"{self.name} cannot use {self.data_dir}: {error}.\nChoose another data directory.")


def write_private(path: Path, text: str) -> None:
    """Replace `path`, all at once, with a file that only its owner can read."""
    draft = path.with_name(f"{path.name}.new")
    draft.unlink(missing_ok=True)
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        file.write(text)
    draft.replace(path)
