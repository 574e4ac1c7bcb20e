"""How a process speaks to the collectors of its run.

Note [Collectors]
`torchport run` has a collector, and so has each pytest session within it. A process tells them all.
A collector listens in the abstract namespace, so it needs no folder and leaves no file. Any user can
reach that, so its address also holds a secret, with which each message must begin. Every message has a
connection of its own, as programs fork, and close descriptors that they don't know.
"""

import array
import contextlib
import json
import os
import socket
from collections.abc import Iterator, Sequence
from typing import Any

Json = dict[str, Any]
MAX_MESSAGE_BYTES = 1 << 18


def new_address() -> str:
    return f"torchport-{os.urandom(12).hex()}:{os.urandom(16).hex()}"


def socket_name(address: str) -> bytes:
    return b"\0" + address.partition(":")[0].encode()


def secret(address: str) -> bytes:
    return address.partition(":")[2].encode()


def encode(address: str, message: Json) -> bytes:
    return secret(address) + json.dumps(message).encode()


def ask(address: str, message: Json, file: int | None = None) -> Any:
    """Returns once the collector has dealt with the message. Raises ConnectionError if there is none."""
    rights = [] if file is None else [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [file]))]
    # Not socket.socket, which test suites and event loops replace.
    with contextlib.closing(socket.SocketType(socket.AF_UNIX, socket.SOCK_SEQPACKET)) as link:
        link.settimeout(None)
        link.connect(socket_name(address))
        link.sendmsg([encode(address, message)], rights, socket.MSG_NOSIGNAL)
        answer = link.recv(MAX_MESSAGE_BYTES)
    if not answer:
        raise ConnectionResetError("the collector has ended")
    return json.loads(answer)


def tell(addresses: Sequence[str], message: Json, file: int | None = None) -> list[Any]:
    """The answers of the collectors that have it."""
    answers = []
    for address in addresses:
        with contextlib.suppress(ConnectionError):  # a process may outlive its run
            answers.append(ask(address, message, file))
    return answers


@contextlib.contextmanager
def starting(encoded_settings: str) -> Iterator[None]:
    """Around activation, so that a process in which nothing was checked does not pass for a clean one."""
    addresses = json.loads(encoded_settings).get("collectors", ())
    tell(addresses, {"start": "begun"})
    try:
        yield
    except (Exception, SystemExit):
        tell(addresses, {"start": "failed"})
        raise
    tell(addresses, {"start": "done"})
