import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from trueup.local.ports import _ephemeral_ports, free_port, is_free
from trueup.local.process import Child, LocalServerError

ECHO = [sys.executable, "-uc", "import signal; print('up'); signal.pause()"]

PARENT = """
import signal, sys
from pathlib import Path
from trueup.local.postgres import Postgres
postgres = Postgres(Path(sys.argv[1]))
postgres.start()
print(postgres.port, flush=True)
signal.pause()
"""


def test_a_server_stops_when_its_parent_is_killed(tmp_path):
    with subprocess.Popen([sys.executable, "-c", PARENT, tmp_path], stdout=subprocess.PIPE) as parent:
        try:
            port = int(parent.stdout.readline())
            assert not is_free(port)
        finally:
            parent.kill()
    deadline = time.monotonic() + 15
    while (tmp_path / "pgdata" / "postmaster.pid").exists():
        assert time.monotonic() < deadline
        time.sleep(0.02)
    assert is_free(port)


def test_a_child_outlives_the_thread_that_started_it_and_is_out_of_reach_of_ctrl_c(tmp_path):
    with ThreadPoolExecutor(1) as thread:
        child = thread.submit(Child, "echo", ECHO, log=tmp_path / "log").result()
    with child:
        child.wait_until(lambda: "up" in child.output())
        assert os.getpgid(child.pid) != os.getpgrp()
        assert child.running
    assert child.returncode == -signal.SIGTERM


def test_a_child_that_ignores_the_request_to_stop_is_killed(tmp_path):
    deaf = [sys.executable, "-uc", "import signal as s; s.signal(s.SIGTERM, s.SIG_IGN); print('up'); s.pause()"]
    child = Child("deaf", deaf, log=tmp_path / "log", stop_timeout=1)
    child.wait_until(lambda: "up" in child.output())
    assert child.stop() == -signal.SIGKILL


def test_a_failed_start_names_the_cause_this_runs_output_and_the_next_step(tmp_path):
    log = tmp_path / "log"
    log.write_text("an earlier run\n")
    child = Child("widget", ["/bin/sh", "-c", "echo disk full; exit 3"], log=log)
    with pytest.raises(LocalServerError, match=r"(?s)widget exited with status 3.*disk full.*Free some space") as error:
        child.wait_until(lambda: False, next_step="Free some space.")
    assert "earlier" not in str(error.value)


def test_ports_are_distinct_and_not_ephemeral():
    ports = [free_port() for _ in range(100)]
    assert len(set(ports)) == 100
    assert not any(port in _ephemeral_ports() for port in ports)
