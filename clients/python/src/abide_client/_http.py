import ipaddress
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import httpx

from ._error import AbideError, ErrorCode
from ._sse import read_messages
from ._transport import Backoff, StreamMessage, Transport, encode_json, parse_object

Reply = TypeVar("Reply")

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


class Http(Transport):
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

    def copy(self) -> "Http":
        """Returns another connection to the same server, which is closed separately."""
        return Http(self.url, self._token, self._timeout, self._retry_for)

    def backoff(self) -> Backoff:
        return Backoff(self._retry_for)

    def messages(
        self, path: str, after: int | None, deltas: bool
    ) -> Generator[StreamMessage | None, None, None]:
        params = {"deltas": "true"} if deltas else None
        headers = {"accept": "text/event-stream"}
        if after is not None:
            headers["last-event-id"] = str(after)
        timeout = httpx.Timeout(self._timeout, read=STREAM_SILENCE_SECONDS)
        with (
            self._network(),
            self._client.stream(
                "GET", path, params=params, headers=headers, timeout=timeout
            ) as response,
        ):
            if "event-stream" not in response.headers.get("content-type", ""):
                raise self._response_error(response)
            for message in read_messages(response.iter_bytes()):
                yield message and (message.name.decode() or "event", parse_object(message.data))

    def request(self, method: str, path: str, body: object = None) -> dict[str, Any]:
        content = None if body is None else encode_json(body, path)
        return self._send(self._client.build_request(method, path, content=content), self._json)

    def download(self, path: str) -> bytes:
        return self._send(self._client.build_request("GET", path), self._file)

    def _json(self, response: httpx.Response) -> dict[str, Any]:
        reply = parse_object(response.content)
        if response.status_code == 204 or (response.is_success and reply):
            return reply
        raise self._response_error(response)

    def _file(self, response: httpx.Response) -> bytes:
        # No route serves a file as HTML, so that would be another server's page.
        if response.is_success and "html" not in response.headers.get("content-type", ""):
            return response.content
        raise self._response_error(response)

    def _send(self, request: httpx.Request, read: Callable[[httpx.Response], Reply]) -> Reply:
        backoff = self.backoff()
        while True:
            try:
                with self._network():
                    response = self._client.send(request)
                return read(response)
            except AbideError as error:
                backoff.after(error)

    @contextmanager
    def _network(self) -> Iterator[None]:
        if self._client.is_closed:
            raise AbideError("closed", "the connection has been closed")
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
