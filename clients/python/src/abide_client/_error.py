from typing import Literal

ErrorCode = Literal[
    "invalid_argument",
    "unauthenticated",
    "permission_denied",
    "not_found",
    "method_not_allowed",
    "timeout",
    "conflict",
    "too_large",
    "internal",
    "unavailable",
    "bad_response",
]
"""The server's codes, and `bad_response` for an answer that is not abide's."""


class AbideError(Exception):
    """A request that failed. After `unavailable`, it may or may not have been applied."""

    def __init__(
        self,
        code: ErrorCode,
        message: str,
        status: int | None = None,
        request_id: str | None = None,
    ) -> None:
        super().__init__(code, message)
        self.code: ErrorCode = code
        self.message = message
        self.status = status
        """The HTTP status, if there was an answer."""
        self.request_id = request_id
        """Names the request in the server's log."""

    def __str__(self) -> str:
        return self.message
