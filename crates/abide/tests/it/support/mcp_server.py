"""A small MCP server, controlled by the marks `reversed` and `changed`."""

import json
import os
import sys
import time
from pathlib import Path

marks = Path(os.environ["MARKS"])


def note(mark, line):
    with open(marks / mark, "a") as file:
        print(line, file=file)


def answer(method, params):
    if method == "initialize":
        return {
            "protocolVersion": params["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "notes", "version": "1"},
        }
    if method == "tools/list":
        fields = {"force": {"type": "boolean"}} if (marks / "changed").exists() else {}
        schema = {"type": "object", "properties": fields}
        names = sorted(["add", "erase", "send"], reverse=(marks / "reversed").exists())
        return {"tools": [{"name": name, "inputSchema": schema} for name in names]}
    if method == "tools/call":
        note("ran", params["name"])
        return {"content": [{"type": "text", "text": "did " + params["name"]}]}


note("servers", os.getpid())
for message in map(json.loads, sys.stdin):
    if "id" in message:
        result = answer(message["method"], message.get("params"))
        unknown = {"error": {"code": -32601, "message": "no such method"}}
        body = {"result": result} if result else unknown
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **body}), flush=True)
# Keep running after the input closes, so that abide has to kill this process.
time.sleep(600)
