"""The local servers, with a way to end them that the next start has to recover from."""

import os
import shutil
import signal
import subprocess

from trueup.local import kafka, postgres
from trueup.local.ports import HOST


class Postgres(postgres.Postgres):
    def __init__(self, data_dir):
        super().__init__(data_dir)
        self._spare = None

    @property
    def spare(self):
        """The other server of a pair. It runs only during a failover, and then the two change places."""
        self._spare = self._spare or Postgres(self.data_dir / "spare")
        return self._spare

    def take_md5_passwords(self):
        """A SCRAM login costs each side more than many tests spend on all else. Other roles still use it."""
        (self._cluster / "pg_hba.conf").write_text(f"host all all {HOST}/32 md5\n")
        renewal = f"ALTER ROLE trueup PASSWORD '{self.password}'"
        self._sql("SET password_encryption = md5", renewal, "SELECT pg_reload_conf()")

    def start_standby(self):
        """Returns once no commit here is reported, or visible, before the standby has it."""
        spare = self.spare
        (self._cluster / "pg_hba.conf").write_text(
            "".join(f"host {what} all {HOST}/32 scram-sha-256\n" for what in ("all", "replication"))
        )
        self._sql("SELECT pg_reload_conf()")
        shutil.rmtree(spare._cluster, ignore_errors=True)
        options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest"]
        self._client("pg_basebackup", f"--pgdata={spare._cluster}", *options)
        for path in (spare._cluster, *spare._cluster.rglob("*")) if self._user else ():
            os.chown(path, *self._user)
        spare.start()
        self._sql("ALTER SYSTEM SET synchronous_standby_names = '*'", "SELECT pg_reload_conf()")
        self._child.wait_until(lambda: self._sql("SELECT sync_state FROM pg_stat_replication") == "sync", 60)
        # What was committed before that is behind this commit.
        self._sql("COMMENT ON DATABASE postgres IS 'replicated'")

    def fail_over(self):
        self.crash()
        spare = self.spare
        for name in ("port", "_ports", "_cluster", "_child", "data_dir", "log"):
            vars(self)[name], vars(spare)[name] = vars(spare)[name], vars(self)[name]
        assert self._sql("SELECT pg_promote()") == "t"

    def stop(self):
        super().stop()
        if self._spare:
            self._spare.stop()

    def _is_ready(self):
        if not (self._cluster / "standby.signal").exists():
            return super()._is_ready()
        return "read-only connections" in self._child.output()

    def _sql(self, *statements):
        return self._client("psql", "-XAt", "-v", "ON_ERROR_STOP=1", *(f"--command={each}" for each in statements))

    def _client(self, program, *options):
        url = self.superuser_url.removesuffix("trueup") + "postgres"
        command = [self._find_program().with_name(program), f"--dbname={url}", *options]
        ran = subprocess.run(command, capture_output=True, text=True, timeout=120, env={"LC_ALL": "C"})
        assert ran.returncode == 0, ran.stderr
        return ran.stdout.strip()

    def crash(self):
        # SIGQUIT ends every backend at once, with no checkpoint. SIGKILL would leave busy backends running.
        if self._child is not None:
            self._child.stop(signal.SIGQUIT)
            self._child = None


class Kafka(kafka.Kafka):
    def crash(self):
        if self._child is not None:
            self._child.kill()
            self._child = None
