"""A local PostgreSQL server."""

import os
import pwd
import shutil
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trueup.local import programs
from trueup.local.ports import HOST
from trueup.local.process import Child, LocalServerError, run
from trueup.local.server import Server, write_private

_SETTINGS = {"listen_addresses": HOST, "unix_socket_directories": "", "max_connections": "300"}
# The caller's PG* variables describe some other server, and on macOS Postgres does not start without a locale.
_ENV = {"LC_ALL": "C", "TZ": "UTC", "PATH": os.defpath}
_DESCRIPTORS = Path("/proc/self/fd")


class Postgres(Server):
    """A cluster with the database `trueup`, whose owner `trueup` has the rights that a managed service would give.

    Every role needs a password, because any user of the machine can reach a loopback port.
    """

    name = "Postgres"

    def __init__(self, data_dir: Path) -> None:
        super().__init__(data_dir)
        self.port = self._choose_port("clients")
        self._cluster = self.data_dir / "pgdata"
        self._user = _unprivileged_user() if os.geteuid() == 0 else None

    @property
    def url(self) -> str:
        return f"postgresql://trueup:{self.password}@{HOST}:{self.port}/trueup"

    @property
    def superuser_url(self) -> str:
        return f"postgresql://postgres:{self.password}@{HOST}:{self.port}/trueup"

    def _start(self, lock: int) -> None:
        postgres = self._find_program()
        if not self._cluster.exists():
            self._create(postgres, lock)
        options = [f"--{name}={value}" for name, value in _SETTINGS.items()]
        with self._reachable(self._cluster) as (cluster, descriptor):
            self._child = Child(
                self.name,
                [postgres, "-D", cluster, "-p", str(self.port), *options],
                log=self.log,
                env=_ENV,
                cwd=Path("/"),
                user=self._user,
                pass_fds=[lock, descriptor],
                stop_signal=signal.SIGINT,  # SIGTERM would wait for every client to leave.
            )
        self._child.wait_until(self._is_ready, 120, f"Fix the cause, or delete {self.data_dir} to start afresh.")

    def _is_ready(self) -> bool:
        """Reads what `pg_ctl --wait` reads. After a crash the file is at first that of the previous server."""
        try:
            lines = (self._cluster / "postmaster.pid").read_text().splitlines()
        except FileNotFoundError:
            return False
        return len(lines) >= 8 and lines[0] == str(self.pid) and lines[7].strip() == "ready"

    def _find_program(self) -> Path:
        # Only the major version that created a cluster can open it.
        version = self._cluster / "PG_VERSION"
        postgres = programs.find("postgres", "postgresql", major=int(version.read_text()) if version.exists() else None)
        if self._user and not self._user_can("-x", postgres):
            raise LocalServerError(
                f"Postgres refuses to run as root, and the user with id {self._user[0]} cannot run {postgres}.\n"
                "Run as an ordinary user, or set TRUEUP_SYSTEM_PROGRAMS=0 and TRUEUP_CACHE_DIR to a folder that "
                "every user can enter, such as /var/cache/trueup."
            )
        return postgres

    def _create(self, postgres: Path, lock: int) -> None:
        """Build the cluster under another name, so that an interrupted first start leaves nothing half made."""
        draft = self.data_dir / "pgdata.new"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(mode=0o700)
        script = draft / "setup.sql"
        write_private(
            script,
            f"ALTER ROLE postgres PASSWORD '{self.password}'\n"
            f"CREATE ROLE trueup LOGIN CREATEDB CREATEROLE PASSWORD '{self.password}'\n"
            # By default a role's own tables would go into the schema that has its name, among ours.
            "ALTER ROLE trueup SET search_path = public\n"
            "CREATE DATABASE trueup OWNER trueup\n",
        )
        if self._user:
            os.chown(draft, *self._user)
            os.chown(script, *self._user)
        with self._reachable(draft) as (folder, descriptor):
            initdb = [str(postgres.with_name("initdb")), "-D", f"{folder}/cluster", "--username=postgres", "--no-sync"]
            initdb += ["--encoding=UTF8", "--locale=C", "--auth=reject", "--no-instructions"]
            # Single-user mode takes its statements only from standard input.
            setup = ["/bin/sh", "-c", 'exec "$0" --single -D "$1/cluster" --exit_on_error=on postgres <"$1/setup.sql"']
            for name, command in (("initdb", initdb), ("Creating the database", [*setup, str(postgres), str(folder)])):
                run(
                    name,
                    command,
                    log=self.log,
                    next_step="Fix the cause, or choose another data directory.",
                    env=_ENV,
                    cwd=Path("/"),
                    user=self._user,
                    pass_fds=[lock, descriptor],
                )
        (draft / "cluster" / "pg_hba.conf").write_text(f"host all all {HOST}/32 scram-sha-256\n")
        (draft / "cluster").rename(self._cluster)
        shutil.rmtree(draft)

    @contextmanager
    def _reachable(self, folder: Path) -> Iterator[tuple[Path, int]]:
        """A path by which Postgres can reach `folder`, and a descriptor that it must inherit.

        Root's folders are often closed to other users. On Linux an inherited descriptor leads into this one folder
        without passing through its parents, so none of them has to be opened up.
        """
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            if self._user is None or self._user_can("-w", folder):
                yield folder, descriptor
            elif _DESCRIPTORS.is_dir():
                yield _DESCRIPTORS / str(descriptor), descriptor
            else:
                raise LocalServerError(
                    f"Postgres refuses to run as root, and the user with id {self._user[0]} cannot reach {folder}.\n"
                    "Run as an ordinary user, or choose a data directory that every user can enter."
                )
        finally:
            os.close(descriptor)

    def _user_can(self, test: str, path: Path) -> bool:
        assert self._user is not None
        user, group = self._user
        command = ["/bin/sh", "-c", 'test "$0" "$1"', test, str(path)]
        return subprocess.call(command, user=user, group=group, extra_groups=[], cwd="/") == 0


def _unprivileged_user() -> tuple[int, int]:
    try:
        nobody = pwd.getpwnam("nobody")
    except KeyError:
        raise LocalServerError(
            "Postgres refuses to run as root, and this machine has no user 'nobody' to run it.\n"
            "Run as an ordinary user, or add that user."
        ) from None
    return nobody.pw_uid, nobody.pw_gid
