from collections.abc import Iterable, Iterator
from typing import NamedTuple


class Message(NamedTuple):
    name: bytes
    data: bytes


def read_messages(chunks: Iterable[bytes]) -> Iterator[Message | None]:
    """Server-sent events, with `None` for each comment. Half a message is never given."""
    name = b""
    data: list[bytes] = []
    for line in _lines(chunks):
        field, _, value = line.partition(b":")
        if not line:
            if data:
                yield Message(name, b"\n".join(data))
            name, data = b"", []
        elif not field:
            yield None
        elif field == b"event":
            name = value.strip()
        elif field == b"data":
            data.append(value)


def _lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    # Not httpx's iter_lines, which also breaks at characters that JSON leaves bare, like U+2028.
    pieces: list[bytes] = []
    for chunk in chunks:
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            yield b"".join([*pieces, end]).removesuffix(b"\r")
            pieces = []
        pieces.append(rest)
