"""Runs the examples of the 0.1.0 manual and README, which are frozen in `released/`.

They are copies, so that an edit to the manual cannot hide a break. Change one only for a break
that CHANGELOG.md announces.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from harness import TOKEN, WAIT_SECONDS


@pytest.mark.parametrize(
    ("example", "printed"),
    [
        ("readme.py", r"5\n"),
        ("keys.py", r"finished 5\n"),
        ("approval.py", r"waiting\ndeployed latest as call_\w+\n"),
    ],
)
def test_a_released_example_prints_its_answer_each_time(server, example, printed):
    command = [sys.executable, Path(__file__).parent / "released" / example]
    env = {**os.environ, "ABIDE_URL": server.url, "ABIDE_TOKEN": TOKEN}
    for _ in range(2):
        output = subprocess.check_output(command, env=env, text=True, timeout=WAIT_SECONDS)
        assert re.fullmatch(printed, output)
