import ipaddress
import json
import random
import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

import httpx

from ._error import AbideError, ErrorCode
from ._sse import Message, read_messages

MAX_BODY_BYTES = 10 * 1024 * 1024
# The server sends a comment every 10 seconds, so this much silence is a dead connection.
STREAM_SILENCE_SECONDS = 30
# A proxy answers for itself when the server is away, or a body is over its own limit.
PROXY_CODES: Mapping[int, ErrorCode] = {
    413: "too_large",
    502: "unavailable",
    503: "unavailable",
    504: "unavailable",
}


def path(template: str, id: str) -> str:
    """A path in which `id` is one segment, whatever it holds."""
    # URL parsers resolve dot segments even when they are escaped.
    if not isinstance(id, str) or id in ("", ".", ".."):
        raise AbideError("invalid_argument", f"{id!r} is not an id")
    return template.format(quote(id, safe="", errors="surrogatepass"))


def parse_object(text: bytes) -> dict[str, Any]:
    """The JSON object in `text`, or else an empty one."""
    try:
        value = json.loads(text)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


class Backoff:
    """The waits between the attempts of one outage."""

    def __init__(self, limit_seconds: float) -> None:
        self._limit_seconds = limit_seconds
        self.reset()

    def reset(self) -> None:
        """Ends the outage."""
        self._deadline: float | None = None
        self._delay_seconds = 0.1

    def after(self, error: AbideError) -> None:
        """Waits for the next attempt, or raises `error` if it is lasting or the time is up."""
        now = time.monotonic()
        if self._deadline is None:
            self._deadline = now + self._limit_seconds
        if error.code not in ("unavailable", "timeout") or now >= self._deadline:
            raise error
        time.sleep(min(self._deadline - now, self._delay_seconds * random.uniform(0.5, 1)))
        self._delay_seconds = min(self._delay_seconds * 2, 2)


class Http:
    """Requests to one server. Every one that the client makes is safe to send again."""

    def __init__(self, url: str, token: str, timeout: float, retry_for: float) -> None:
        base = _base_url(url)
        # Checked here because httpx quotes a header that it refuses.
        self._token = token.strip()
        if not (self._token and self._token.isascii() and self._token.isprintable()):
            raise AbideError(
                "invalid_argument",
                "the token is missing or is not printable ASCII: pass `token` or set ABIDE_TOKEN",
            )
        self.url = str(base).rstrip("/")
        self._timeout = timeout
        self._retry_for = retry_for
        self._client = httpx.Client(
            base_url=base,
            headers={"authorization": f"Bearer {self._token}", "content-type": "application/json"},
            timeout=timeout,
            # Streams hold connections, and must never keep a result from being posted.
            limits=httpx.Limits(max_connections=None),
            # A proxy has no business with a token that is meant for this machine.
            trust_env=not _is_loopback(base.host),
        )

    def close(self) -> None:
        self._client.close()

    def backoff(self) -> Backoff:
        return Backoff(self._retry_for)

    def get(self, path: str, **query: str | int | None) -> dict[str, Any]:
        params = {name: value for name, value in query.items() if value not in (None, "")}
        return self._request(self._client.build_request("GET", path, params=params))

    def post(self, path: str, **fields: object) -> dict[str, Any]:
        present = {name: value for name, value in fields.items() if value is not None}
        # The server refuses lone surrogates, which undecodable file names hold.
        body = json.dumps(present, ensure_ascii=False).encode(errors="replace")
        # A server may hang up on such a body, which would look like an outage.
        if len(body) > MAX_BODY_BYTES:
            raise AbideError("too_large", f"{len(body)} bytes is over a request's limit of 10 MiB")
        return self._request(self._client.build_request("POST", path, content=body))

    def messages(self, path: str, after: int | None) -> Generator[Message | None, None, None]:
        """The messages of one connection, with `None` for each comment."""
        headers = {"accept": "text/event-stream"}
        if after is not None:
            headers["last-event-id"] = str(after)
        timeout = httpx.Timeout(self._timeout, read=STREAM_SILENCE_SECONDS)
        with (
            self._network(),
            self._client.stream("GET", path, headers=headers, timeout=timeout) as response,
        ):
            if "event-stream" not in response.headers.get("content-type", ""):
                raise self._refusal(response)
            yield from read_messages(response.iter_bytes())

    def _request(self, request: httpx.Request) -> dict[str, Any]:
        backoff = self.backoff()
        while True:
            try:
                with self._network():
                    response = self._client.send(request)
                reply = parse_object(response.content)
                if response.status_code == 204 or (response.is_success and reply):
                    return reply
                raise self._refusal(response)
            except AbideError as error:
                backoff.after(error)

    @contextmanager
    def _network(self) -> Iterator[None]:
        try:
            yield
        except httpx.RequestError as error:
            why = f"{type(error).__name__}: {error}"
            message = f"no answer from {self.url} ({why}): check that `abide serve` is there"
            # Only the text is kept: the cause holds the request, and so the token.
            raise AbideError("unavailable", self._redact(message)) from None

    def _refusal(self, response: httpx.Response) -> AbideError:
        status = response.status_code
        reply = parse_object(response.read())
        code: Any = reply.get("code")
        message = reply.get("message")
        if not (isinstance(code, str) and isinstance(message, str)):
            code = PROXY_CODES.get(status, "bad_response")
            message = f"{self.url} answered {status}, and not as abide does: check the URL"
        return AbideError(code, self._redact(message), status, response.headers.get("x-request-id"))

    def _redact(self, text: str) -> str:
        return text.replace(self._token, "[token]")


def _base_url(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text.strip())
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or url.userinfo:
        raise AbideError(
            "invalid_argument",
            "the URL must be like http://127.0.0.1:7077, with no user or password: check ABIDE_URL",
        )
    # The link that the server prints has the token in its fragment.
    return url.copy_with(query=None, fragment=None)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
