"""Loopback ports that stay free while their server restarts, however many stacks run at once."""

import random
import socket

HOST = "127.0.0.1"

# Below the range from which the kernel gives ports to outgoing connections, and Erlang's usual 25672.
CHOICES = range(20_000, 25_000)


class Port:
    """A claim on a TCP port, made by binding the UDP port of the same number.

    Other stacks respect it, it leaves the TCP port to the server, and it ends when this process does.
    """

    def __init__(self, number: int) -> None:
        self.number = number
        self._claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            self._claim.bind((HOST, number))
            socket.create_server((HOST, number)).close()
        except OSError:
            self._claim.close()
            raise

    @classmethod
    def free(cls, *preferred: int | None) -> Port:
        """Reserve the first preferred port that is free, or else a random one."""
        for number in [*filter(None, preferred), *random.SystemRandom().sample(CHOICES, 200)]:
            try:
                return cls(number)
            except OSError:
                continue
        raise OSError(f"no port from {CHOICES.start} to {CHOICES.stop} is free")

    def release(self) -> None:
        """Let other stacks take the port."""
        self._claim.close()


def listening(port: int) -> bool:
    """Return whether a server accepts connections on this loopback port."""
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((HOST, port)) == 0
