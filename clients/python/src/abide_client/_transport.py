"""What the HTTP and stdio transports have in common."""

import json
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping
from typing import Any
from urllib.parse import quote, urlencode

from ._error import AbideError

MAX_BODY_BYTES = 10 * 1024 * 1024
MAX_FRAMEWORK_BYTES = 60 * 1024 * 1024
"""The limit for another framework's data, which leaves room for the rest of a 64 MiB frame."""

StreamMessage = tuple[str, dict[str, Any]]
"""The kind of a stream's message, which is `event`, `delta` or `result`, and its data."""


class Transport(ABC):
    """A connection to abide's API, which `connect` opens. Several threads can share it.

    Its methods block. Async code awaits them with `off_loop`.
    """

    @abstractmethod
    def request(self, method: str, path: str, body: object = None) -> dict[str, Any]:
        """Returns the JSON object of the response, or raises `AbideError`.

        The request must be safe to repeat, because it may be retried.
        """

    @abstractmethod
    def download(self, path: str) -> bytes:
        """Returns the exact bytes of a route that serves a file, or raises `AbideError`."""

    @abstractmethod
    def messages(
        self, path: str, after: int | None, deltas: bool
    ) -> Generator[StreamMessage | None, None, None]:
        """Opens a stream and yields its messages, with `None` now and then while it is idle."""

    @abstractmethod
    def backoff(self) -> "Backoff":
        """Returns the delays between the attempts to reopen a stream."""

    @abstractmethod
    def close(self) -> None:
        """Disconnects. Call this once."""

    def get(self, path: str, /, **query: str | int | None) -> dict[str, Any]:
        return self.request("GET", with_query(path, **query))

    def post(self, path: str, /, **fields: object) -> dict[str, Any]:
        return self.request("POST", path, present(fields))


def with_query(path: str, /, **query: str | int | None) -> str:
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return f"{path}?{urlencode(given, errors='replace')}" if given else path


def present(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def encode_json(value: object, path: str = "") -> bytes:
    """Returns `value` as JSON, or raises `AbideError` if abide would refuse it."""
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise AbideError("invalid_argument", f"a value cannot be sent as JSON: {error}") from error
    # abide refuses unpaired surrogates, which Python uses for undecodable file names. Another
    # framework's data must arrive unchanged, so there they become JSON escapes.
    is_exact = path.startswith("/v1/frameworks/")
    body = text.encode(errors="backslashreplace" if is_exact else "replace")
    # abide may disconnect on an oversized body, which would look like an outage.
    limit = MAX_FRAMEWORK_BYTES if is_exact else MAX_BODY_BYTES
    if len(body) > limit:
        message = f"the request has {len(body)} bytes, but the limit is {limit >> 20} MiB"
        raise AbideError("too_large", message)
    return body


def path(template: str, id: str) -> str:
    """Builds a URL path, escaping `id` so that it forms exactly one segment."""
    # URL parsers resolve dot segments even when they are escaped.
    if not isinstance(id, str) or id in ("", ".", ".."):
        raise AbideError("invalid_argument", f"{id!r} is not a valid id")
    return template.format(quote(id, safe="", errors="surrogatepass"))


def parse_object(text: bytes) -> dict[str, Any]:
    """Returns the JSON object in `text`, or an empty dict if `text` is not a JSON object."""
    try:
        value = json.loads(text)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


class Backoff:
    """Manages the delays between retries during one outage."""

    def __init__(self, limit_seconds: float) -> None:
        self._limit_seconds = limit_seconds
        self.reset()

    def reset(self) -> None:
        """Marks the outage as over, so that the next failure starts a new retry period."""
        self._deadline: float | None = None
        self._delay_seconds = 0.1

    def after(self, error: AbideError) -> None:
        """Sleeps until the next attempt.

        Raises `error` if it is permanent or the retry period is over.
        """
        now = time.monotonic()
        if self._deadline is None:
            self._deadline = now + self._limit_seconds
        if error.code not in ("unavailable", "timeout") or now >= self._deadline:
            raise error
        time.sleep(min(self._deadline - now, self._delay_seconds * random.uniform(0.5, 1)))
        self._delay_seconds = min(self._delay_seconds * 2, 2)
