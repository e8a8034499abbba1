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
# The server sends a comment every 10 seconds, so a connection that is silent for this long is dead.
STREAM_SILENCE_SECONDS = 30
# A proxy sends its own error response if the server is down, or if a body exceeds the proxy's
# limit.
PROXY_CODES: Mapping[int, ErrorCode] = {
    413: "too_large",
    502: "unavailable",
    503: "unavailable",
    504: "unavailable",
}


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


class Http:
    """Sends requests to one server. Every request that the client makes is safe to retry."""

    def __init__(self, url: str, token: str, timeout: float, retry_for: float) -> None:
        base = _base_url(url)
        # Validate the token here, because httpx would include an invalid header in its error
        # message.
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
            # Each stream occupies a connection, so a limit could block a result from being posted.
            limits=httpx.Limits(max_connections=None),
            # Ignore proxy settings for a local server, so that the token stays on this machine.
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
        # The server refuses unpaired surrogates, which Python uses for undecodable file names.
        body = json.dumps(present, ensure_ascii=False).encode(errors="replace")
        # The server may close the connection on an oversized body, which would look like an outage.
        if len(body) > MAX_BODY_BYTES:
            raise AbideError(
                "too_large", f"the request has {len(body)} bytes, but the limit is 10 MiB"
            )
        return self._request(self._client.build_request("POST", path, content=body))

    def messages(self, path: str, after: int | None) -> Generator[Message | None, None, None]:
        """Opens one connection and yields its messages, with `None` for each comment."""
        headers = {"accept": "text/event-stream"}
        if after is not None:
            headers["last-event-id"] = str(after)
        timeout = httpx.Timeout(self._timeout, read=STREAM_SILENCE_SECONDS)
        with (
            self._network(),
            self._client.stream("GET", path, headers=headers, timeout=timeout) as response,
        ):
            if "event-stream" not in response.headers.get("content-type", ""):
                raise self._response_error(response)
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
                raise self._response_error(response)
            except AbideError as error:
                backoff.after(error)

    @contextmanager
    def _network(self) -> Iterator[None]:
        try:
            yield
        except httpx.RequestError as error:
            why = f"{type(error).__name__}: {error}"
            message = f"no response from {self.url} ({why}): check that `abide serve` is running"
            # Keep only the message, because the original error refers to the request, which
            # contains the token.
            raise AbideError("unavailable", self._redact(message)) from None

    def _response_error(self, response: httpx.Response) -> AbideError:
        status = response.status_code
        reply = parse_object(response.read())
        code: Any = reply.get("code")
        message = reply.get("message")
        if not (isinstance(code, str) and isinstance(message, str)):
            code = PROXY_CODES.get(status, "bad_response")
            message = f"the {status} response from {self.url} is not from abide: check the URL"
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
