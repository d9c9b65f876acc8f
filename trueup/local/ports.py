"""Loopback ports for local servers."""

import random
import socket
import threading
from collections import deque
from pathlib import Path

HOST = "127.0.0.1"

_CANDIDATES = range(15000, 32768)
_MAX_RESERVATIONS = 64  # Each holds a file descriptor, and macOS allows a process 256.

_lock = threading.Lock()
_handed_out: set[int] = set()
_reservations: deque[socket.socket] = deque()


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        # As servers do, so that connections left in TIME_WAIT do not count.
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except OSError:
            return False
    return True


def free_port() -> int:
    """A TCP port that is free now and will still be when a server binds it, or binds it again after a restart.

    It lies outside the range that the kernel gives to outgoing connections, and no process that uses this function is
    handed it at the same time.
    """
    ephemeral = _ephemeral_ports()
    # SystemRandom, because tests seed the shared generator.
    ports = random.SystemRandom().sample(_CANDIDATES, 500)
    with _lock:
        # Where the ephemeral range covers every candidate, a port inside it is better than none.
        for port in sorted(ports, key=lambda port: port in ephemeral):
            if port not in _handed_out and is_free(port) and _reserve(port):
                _handed_out.add(port)
                return port
    raise OSError(f"No free port on {HOST} between {_CANDIDATES[0]} and {_CANDIDATES[-1]}")


def _reserve(port: int) -> bool:
    """Hold the UDP port of the same number: a claim that other processes see, and that leaves the TCP port free."""
    claim = socket.socket(type=socket.SOCK_DGRAM)
    try:
        claim.bind((HOST, port))
    except OSError:
        claim.close()
        return False
    _reservations.append(claim)
    if len(_reservations) > _MAX_RESERVATIONS:
        _reservations.popleft().close()
    return True


def _ephemeral_ports() -> range:
    try:
        low, high = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
    except OSError:
        low, high = 49152, 65535  # macOS
    return range(low, high + 1)
