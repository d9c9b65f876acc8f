"""Starts `trueup` by forking a process that has imported it already, which saves a second of CPU each time.

What is started is a process of its own, with its own settings, signals and exit status.
"""

import contextlib
import functools
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
from pathlib import Path

_IMPORTS = (
    "trueup.cli",
    "trueup.service",
    "trueup.diagnosis.checks",
    "agents.worker",
    "runtime.logs",
    "trueup.console.server",
)


@functools.cache
def _server(python):
    """It ends when this process does, which closes the socket."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        command = [python, "-P", __file__]
        return ours, subprocess.Popen(command, stdin=theirs, stdout=subprocess.DEVNULL, process_group=0)


def launcher(settings):
    """A setting that some library may read as it is imported needs a real start."""
    is_ours = all(
        name.startswith(("DATABASE_URL", "STRIPE_API_", "STRIPE_METER_", "STRIPE_WEBHOOK_", "KAFKA_", "TRUEUP_"))
        for name in settings
    )
    return Forked if is_ours else subprocess.Popen


class Forked:
    """As much of subprocess.Popen as the tests use."""

    def __init__(self, command, *, env, stdout, stderr, process_group=0, **_):
        args = [str(word) for word in command[command.index("trueup") + 1 :]]
        self.args, self.returncode = args, None
        self._news, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            request = json.dumps([args, env, process_group, str(Path.cwd())]).encode()
            socket.send_fds(_server(str(command[0]))[0], [request], [theirs.fileno(), stdout.fileno(), stderr.fileno()])
        self.pid = int(self._news.recv(32))

    def poll(self):
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def wait(self, timeout=None):
        if not select.select([self._news], [], [], timeout)[0]:
            raise subprocess.TimeoutExpired(self.args, timeout)
        self.returncode = int(self._news.recv(32, socket.MSG_PEEK))
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def __del__(self):
        self._news.close()


def _serve():
    for name in _IMPORTS:
        with contextlib.suppress(ModuleNotFoundError):  # An earlier release has not all of them.
            importlib.import_module(name)
    gc.freeze()
    requests = socket.socket(fileno=0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        request, descriptors, *_ = socket.recv_fds(requests, 1 << 20, 3)
        if not request:
            return
        if not os.fork():
            _watch(json.loads(request), *descriptors)
        for descriptor in descriptors:
            os.close(descriptor)


def _watch(request, news, out, err):
    """Tells the id of the new process, and later its exit status."""
    args, env, process_group, folder = request
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if pid := os.fork():
        with contextlib.suppress(OSError):
            os.setpgid(pid, process_group)
            os.write(news, b"%d" % pid)
            os.write(news, b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os._exit(0)
    os.dup2(out, 1)
    os.dup2(err, 2)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = ["trueup", *args]
    runpy.run_module("trueup", run_name="__main__")


if __name__ == "__main__":
    _serve()
