"""The reviewer's tools. Each takes its arguments as JSON on stdin.

GITHUB_API_URL says where GitHub is, and GITHUB_TOKEN who is asking. In an eval, a folder called
`github` in the workspace takes GitHub's place.
"""

import json
import os
import re
import sys
import urllib.request
from pathlib import Path


def github(method, path, body=None, accept="application/vnd.github+json"):
    """Make one request, and return the text of its response."""
    if os.environ.get("ABIDE_PURPOSE") == "eval":
        return saved(method, path, body)
    base = os.environ.get("GITHUB_API_URL") or "https://api.github.com"
    request = urllib.request.Request(
        f"{base.rstrip('/')}/{path}",
        data=None if body is None else json.dumps(body).encode(),
        headers={"Accept": accept, "Content-Type": "application/json"},
        method=method,
    )
    if token := os.environ.get("GITHUB_TOKEN"):
        request.add_unredirected_header("Authorization", f"Bearer {token}")
    with urllib.request.urlopen(request, timeout=60) as response:
        return response.read().decode(errors="replace")


def saved(method, path, body):
    """Read a response from the eval's fixtures, or leave a request there for its checks."""
    file = Path("github", "-".join(path.split("/")[3:]))
    if method == "GET":
        return file.with_suffix(".diff").read_text(encoding="utf-8")
    file.with_suffix(".json").write_text(json.dumps(body), encoding="utf-8")
    return json.dumps({"id": 1})


def numbered(diff):
    """Yield the lines of a diff, with the numbers that comments on them must give."""
    number = None
    for line in diff.removesuffix("\n").split("\n"):
        if line.startswith("diff --git "):
            number = None
        if hunk := re.match(r"@@ -\S+ \+(\d+)", line):
            number = int(hunk[1])
            yield line
        elif number is None:
            yield line
        elif line.startswith(("-", "\\")):
            yield f"     {line}"
        else:
            yield f"{number:4} {line}"
            number += 1


def main(action):
    arguments = json.load(sys.stdin)
    pull = f"repos/{arguments.pop('repo')}/pulls/{arguments.pop('number')}"
    if action == "diff":
        print(*numbered(github("GET", pull, accept="application/vnd.github.diff")), sep="\n")
    elif action == "review":
        review = json.loads(github("POST", f"{pull}/reviews", arguments))
        print(f"Posted review {review['id']}.")
    elif action == "close":
        github("PATCH", pull, {"state": "closed"})
        print("Closed.")
    else:
        sys.exit(f"unknown action {action}")


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except OSError as error:
        sys.exit(f"the request to GitHub failed: {error}")
