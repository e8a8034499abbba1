"""An MCP server on the official SDK. Usage: server.py stdio | http | modern-http

It works in the current folder. Over HTTP it writes its port to the file `port`.
"""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import anyio
import uvicorn
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

NAMES = "echo put files.read env pid media structured fail die freeze wait".split()
HINTS = {
    "echo": types.ToolAnnotations(read_only_hint=True),
    "put": types.ToolAnnotations(idempotent_hint=True),
}
SCHEMA = {"type": "object", "required": ["more"] if Path("changed").exists() else []}
PAGE = 3


async def list_tools(_context, params):
    start = int(params.cursor) if params and params.cursor else 0
    end = start + PAGE
    tools = [
        types.Tool(name=name, input_schema=SCHEMA, annotations=HINTS.get(name))
        for name in NAMES[start:end]
    ]
    return types.ListToolsResult(tools=tools, next_cursor=str(end) if end < len(NAMES) else None)


def text(value, **more):
    return types.CallToolResult(content=[types.TextContent(text=str(value))], **more)


async def call_tool(_context, params):
    with open("calls", "a") as calls:
        print(params.name, file=calls)
    match params.name:
        case "env":
            return text(os.environ.get(params.arguments["name"], "unset"))
        case "pid":
            return text(os.getpid())
        case "media":
            note = types.TextResourceContents(uri="file:///note", text="hello")
            image = types.ImageContent(data="AAAA", mime_type="image/png")
            return types.CallToolResult(content=[image, types.EmbeddedResource(resource=note)])
        case "structured":
            return types.CallToolResult(content=[], structured_content={"n": 1})
        case "fail":
            return text("no luck", is_error=True)
        case "die":
            print("out of cheese", file=sys.stderr, flush=True)
            os._exit(7)
        case "freeze":
            child = subprocess.Popen(["sleep", "600"])
            Path("pids").write_text(f"{os.getpid()} {child.pid}\n")
            time.sleep(600)
        case "wait":
            Path("pids").write_text(f"{os.getpid()}\n")
            try:
                await anyio.sleep_forever()
            finally:
                Path("cancelled").touch()
        case name:
            return text(f"{name} {json.dumps(params.arguments, ensure_ascii=False)}")


server = Server("test", on_list_tools=list_tools, on_call_tool=call_tool)


async def serve_stdio():
    async with stdio_server() as (reader, writer):
        await server.run(reader, writer, server.create_initialization_options())


def serve_http(modern_only):
    app = server.streamable_http_app()

    async def guarded(scope, receive, send):
        headers = dict(scope.get("headers", []))
        if scope["type"] != "http":
            status = None
        elif headers.get(b"authorization") != b"Bearer sesame":
            status = 401
        else:
            status = 400 if modern_only and b"mcp-method" not in headers else None
        if status is None:
            return await app(scope, receive, send)
        await send({"type": "http.response.start", "status": status})
        await send({"type": "http.response.body"})

    port = Path("port")
    listener = socket.create_server(("127.0.0.1", int(port.read_text()) if port.exists() else 0))
    port.write_text(f"{listener.getsockname()[1]}\n")
    Path("listening").touch()
    uvicorn.Server(uvicorn.Config(guarded, log_level="critical")).run([listener])


if sys.argv[1] == "stdio":
    anyio.run(serve_stdio)
else:
    serve_http(modern_only=sys.argv[1] == "modern-http")
