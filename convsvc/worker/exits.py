"""The supervisor's one message. The others are apart, since their imports would make it larger."""

import msgspec


class Exited(msgspec.Struct, tag=True):
    """A worker has ended, or the fork server if there is no `pid`. A signal's status is below 0."""

    pid: int | None
    status: int


def as_line(message: msgspec.Struct) -> bytes:
    """Encode a message for the fork server's socket, which carries one line of JSON for each."""
    return msgspec.json.encode(message) + b"\n"
