"""Choosing loopback ports for a program that binds them itself, some time later."""

import random
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from nightdesk.errors import StartupError

LOOPBACK = "127.0.0.1"
# Below the range that outgoing connections draw from, so none takes a port while its server restarts.
SPARE_PORTS = range(20_000, 32_000)


@contextmanager
def claim_port(*preferred: int) -> Iterator[int]:
    """The first free TCP port of `preferred`, else a spare one. No other Nightdesk picks it while it is claimed."""
    for port in (*preferred, *random.sample(SPARE_PORTS, 100)):
        # The UDP port of the same number is the claim: it is exclusive across users, and leaves the TCP port free.
        with socket.socket(type=socket.SOCK_DGRAM) as claim:
            try:
                claim.bind((LOOPBACK, port))
                socket.create_server((LOOPBACK, port)).close()
            except OSError:
                continue
            yield port
            return
    raise StartupError(f"Cannot find a free port on {LOOPBACK}. Check that the loopback interface is up.")
