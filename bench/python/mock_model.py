"""A mock of the Anthropic Messages API on loopback, which replies with a fixed list of calls."""

import json
import re
import time
from collections.abc import Callable, Sequence
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import Any

Call = tuple[str, dict[str, str]]

# Parsing each request would cost more than some of the turns that are being measured.
_DECLARES_TOOLS = re.compile(rb'"tools":\s*\[\s*\{')


class MockModel(ThreadingHTTPServer):
    """Makes each of `calls` in turn, and then answers. `on_request` runs before each reply."""

    def __init__(self, calls: Sequence[Call], on_request: Callable[[], None] | None) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.replies = [reply(step, call) for step, call in enumerate([*calls, None])]
        self.on_request = on_request
        self.asked_at: list[float] = []
        self.replied_at: list[float] = []
        self.last_request = b""
        Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def restart(self, calls: Sequence[Call]) -> None:
        """Prepares for another prompt, to which the model replies with `calls`."""
        self.replies = [reply(step, call) for step, call in enumerate([*calls, None])]
        self.asked_at, self.replied_at = [], []

    def handle_error(self, request: object, client_address: object) -> None:
        """Ignores clients that disconnect. `check` reports a conversation that ended early."""

    def check(self) -> None:
        """Checks that the client made every call, and that none of them failed."""
        assert len(self.asked_at) == len(self.replies), f"{len(self.asked_at)} requests arrived"
        contents = [message["content"] for message in json.loads(self.last_request)["messages"]]
        blocks = [block for content in contents if isinstance(content, list) for block in content]
        failed = [block for block in blocks if block.get("is_error")]
        assert not failed, f"a call failed: {failed[0]}"

    def turns(self) -> list[float]:
        """Returns the seconds from each reply to the next request."""
        pairs = zip(self.replied_at, self.asked_at[1:], strict=False)
        return [asked - replied for replied, asked in pairs]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: MockModel

    def do_POST(self) -> None:
        model = self.server
        body = self.rfile.read(int(self.headers["content-length"]))
        arrived_at = time.monotonic()
        if self.path.partition("?")[0] != "/v1/messages":
            self.send_error(404)
        elif not _DECLARES_TOOLS.search(body):
            # The SDK also sends requests that are not turns, for example to name the session.
            self.wfile.write(model.replies[-1])
        else:
            reply = model.replies[min(len(model.asked_at), len(model.replies) - 1)]
            model.asked_at.append(arrived_at)
            model.last_request = body
            if model.on_request:
                model.on_request()
            model.replied_at.append(time.monotonic())
            self.wfile.write(reply)

    def log_message(self, format: str, *args: object) -> None:
        pass


def reply(step: int, call: Call | None) -> bytes:
    """Returns a whole HTTP response that makes `call`, or that gives the final answer."""
    block: dict[str, Any] = {"type": "text", "text": ""}
    delta = {"type": "text_delta", "text": "Done."}
    unique = f"{time.monotonic_ns()}_{step}"
    if call:
        block = {"type": "tool_use", "id": f"toolu_{unique}", "name": call[0], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call[1])}
    usage = {"input_tokens": 10, "output_tokens": 10}
    message = {"id": f"msg_{unique}", "type": "message", "role": "assistant", "model": "mock"}
    stop = {"stop_reason": "tool_use" if call else "end_turn", "stop_sequence": None}
    events: list[dict[str, Any]] = [
        {"type": "message_start", "message": {**message, "content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": usage},
        {"type": "message_stop"},
    ]
    body = "".join(f"event: {it['type']}\ndata: {json.dumps(it)}\n\n" for it in events)
    head = f"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ncontent-length: {len(body)}"
    return f"{head}\r\n\r\n{body}".encode()
