"""A TCP proxy on loopback that makes a server seem distant, and counts round trips."""

import socket
import time
from contextlib import suppress
from dataclasses import dataclass
from socketserver import BaseRequestHandler, ThreadingTCPServer
from threading import Lock, Thread


class DelayingProxy(ThreadingTCPServer):
    """Forwards to `target_port`, and delivers each reply `delay` seconds after its request.

    `round_trips` is the length of the longest chain of requests, over all connections, in which
    each was sent after the previous one's reply. Requests that overlap therefore count once.
    """

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, target_port: int, delay: float) -> None:
        super().__init__(("127.0.0.1", 0), _Link)
        self.port: int = self.socket.getsockname()[1]
        self.target_port = target_port
        self.delay = delay
        self.round_trips = 0
        self.lock = Lock()
        Thread(target=self.serve_forever, daemon=True).start()


@dataclass(frozen=True)
class _Request:
    sent_at: float
    place_in_chain: int


class _Link(BaseRequestHandler):
    server: DelayingProxy
    latest: _Request

    def handle(self) -> None:
        # The TCP handshake is a round trip too.
        self.note_request()
        self.wait_for_reply()
        with socket.create_connection(("127.0.0.1", self.server.target_port)) as target:
            for end in (self.request, target):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            replies = Thread(target=self.forward, args=(target, self.request), daemon=True)
            replies.start()
            self.forward(self.request, target)
            replies.join()

    def forward(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while data := source.recv(1 << 20):
                if source is self.request:
                    self.note_request()
                else:
                    self.wait_for_reply()
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def note_request(self) -> None:
        self.latest = _Request(time.monotonic(), self.server.round_trips + 1)

    def wait_for_reply(self) -> None:
        request, proxy = self.latest, self.server
        time.sleep(max(0, request.sent_at + proxy.delay - time.monotonic()))
        with proxy.lock:
            proxy.round_trips = max(proxy.round_trips, request.place_in_chain)
