"""Uses a server through the official SDK's client. Usage: client.py MODE COMMAND...

It prints the tools' names and hints, and then the result of each call that it reads from stdin.
"""

import json
import os
import sys

import anyio
from mcp import Client, StdioServerParameters


async def main(mode, command, *args):
    server = StdioServerParameters(command=command, args=list(args), env=dict(os.environ))
    async with Client(server, mode=mode) as client:
        listed = await client.list_tools()
        print(json.dumps({tool.name: tool.annotations.read_only_hint for tool in listed.tools}))
        for name, arguments in json.load(sys.stdin):
            result = await client.call_tool(name, arguments)
            print(json.dumps([result.is_error, result.content[0].text]))


anyio.run(main, *sys.argv[1:])
