"""An MCP server with no SDK, for exact counts and sizes. Usage: bare.py stdio PAGES | http

It has a page for each tool, and a call's reply is a message of `size` bytes. Over HTTP it writes
its port to the file `port`, and the path /N is N redirects away from it.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path


def answer(request, pages):
    def message(result):
        return (
            json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}).encode() + b"\n"
        )

    def text(length):
        return message({"content": [{"type": "text", "text": "x" * length}]})

    params = request.get("params") or {}
    match request["method"]:
        case "initialize":
            version, info = params["protocolVersion"], {"name": "bare", "version": "1"}
            abilities = {"tools": {}}
            return message(
                {"protocolVersion": version, "capabilities": abilities, "serverInfo": info}
            )
        case "tools/list":
            page = int(params.get("cursor") or 1)
            more = {"nextCursor": str(page + 1)} if page < pages else {}
            return message(
                {"tools": [{"name": f"t{page}", "inputSchema": {"type": "object"}}], **more}
            )
        case "tools/call":
            return text(params["arguments"]["size"] - len(text(0)))


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        hops = int(self.path[1:])
        body = b"" if hops else answer(request, 1) or b""
        self.send_response_only(307 if hops else 200 if body else 202)
        self.send_header("Location", f"/{hops - 1}")
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if sys.argv[1] == "stdio":
    for line in sys.stdin:
        if reply := answer(json.loads(line), int(sys.argv[2])):
            print(reply.decode(), end="", flush=True)
else:
    server = HTTPServer(("127.0.0.1", 0), Handler)
    Path("port").write_text(str(server.server_port))
    Path("listening").touch()
    server.serve_forever()
