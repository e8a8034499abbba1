"""The `scale` section's mock of the Anthropic Messages API, which serves many runs at once."""

import json
import re
import shlex
import time
from collections import defaultdict
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

from mock_model import Call, reply

REQUESTS_PER_RUN = 4


@dataclass
class Exchange:
    asked_at: float
    replied_at: float


class ScaleModel(ThreadingHTTPServer):
    """Replies after `delay` seconds.

    For the prompt `run-N`, it appends N to the file `marks` with a shell command, starts a subagent
    and then answers. It answers any other prompt without a call.
    """

    request_queue_size = 1024

    def __init__(self, marks: Path) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.marks = marks
        self.delay = 0.0
        self.first_asked_at: dict[int, float] = {}
        self.exchanges: defaultdict[int, list[Exchange]] = defaultdict(list)
        Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, request: object, client_address: object) -> None:
        """Ignores clients that disconnect. The soak reports a run that did not finish."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: ScaleModel

    def do_POST(self) -> None:
        model = self.server
        messages = json.loads(self.rfile.read(int(self.headers["content-length"])))["messages"]
        asked_at = time.monotonic()
        step = sum(message["role"] == "assistant" for message in messages)
        prompt = re.search(r'"(run|part)-(\d+)"', json.dumps(messages[0]))
        calls: list[Call] = []
        if prompt and prompt[1] == "run":
            model.first_asked_at.setdefault(int(prompt[2]), asked_at)
            calls = [
                ("shell", {"command": f"echo {prompt[2]} >> {shlex.quote(str(model.marks))}"}),
                ("task", {"prompt": f"part-{prompt[2]}"}),
            ]
        time.sleep(model.delay)
        if prompt:
            model.exchanges[int(prompt[2])].append(Exchange(asked_at, time.monotonic()))
        self.wfile.write(reply(step, calls[step] if step < len(calls) else None))

    def log_message(self, format: str, *args: object) -> None:
        pass
