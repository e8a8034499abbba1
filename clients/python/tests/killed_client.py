"""A client for a test to kill. Its tool prints the call's id and then blocks."""

import sys
import time

from abide_client import Client, ToolContext, tool

effect = sys.argv[1]


@tool(effect=effect)
def work(context: ToolContext):
    print(context.call_id, flush=True)
    time.sleep(100)


Client().create(key=effect, tools=[work]).send("work", key="job").wait(timeout=90)
