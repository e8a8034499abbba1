"""Runs one prompt with the Claude Agent SDK in the current directory, and prints when it began.

workspace_trials.py starts this program, in an environment that points the SDK at the mock model.
"""

import asyncio
import sys
import time
from pathlib import Path

from claude_agent_sdk import ClaudeAgentOptions, query


async def main() -> None:
    options = ClaudeAgentOptions(
        cwd=Path.cwd(),
        model=sys.argv[1],
        allowed_tools=["Read", "Write", "Bash"],
        enable_file_checkpointing=True,
    )
    # Starting Python and importing the SDK are not counted against it.
    print(time.monotonic())
    async for _ in query(prompt="Work.", options=options):
        pass


asyncio.run(main())
