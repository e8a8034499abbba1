"""A client to be killed: it prints the call's id from inside its tool, and stays there."""

import sys
import time

from abide_client import Client, ToolContext, tool

effect = sys.argv[1]


@tool(effect=effect)
def work(context: ToolContext):
    print(context.call_id, flush=True)
    time.sleep(100)


Client().create(key=effect, tools=[work]).send("work", key="job").wait(timeout=90)
