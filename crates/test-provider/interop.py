"""Kills and resumes a tree of three agents whose requests go through LiteLLM or llama.cpp.

Run it through scripts/interop. A relay between abide and the server records the requests. When the
deepest agent sends its tool's result, the relay withholds the response and abide is killed. The
resumed run must send that request again unchanged, finish, and not run the tool again.
"""

import contextlib
import http.client
import http.server
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.parse
import urllib.request
from collections.abc import Iterator
from pathlib import Path

TIMEOUT_SECONDS = 600
PROMPT = "What is the weather in Paris?"
WEATHER = "18 degrees and sunny"

# abide's prefix, and the API on which LiteLLM calls the mock.
LITELLM_ROUTES = [
    ("anthropic", "anthropic"),
    ("openai", "openai"),
    ("openai-responses", "openai"),
    ("openai", "anthropic"),
    ("anthropic", "openai"),
    ("openai-responses", "anthropic"),
]
# LiteLLM downloads each of these lists unless it is told to use its own copy.
LITELLM_LISTS = [
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "MODEL_COST_MAP",
    "POLICY_TEMPLATES",
]

# A small model cannot be relied on to delegate, so this script plays the parents for llama.cpp.
PARENTS = "".join(
    f"""
    [[conversation]]
    system = "{system}"
    [[conversation.reply]]
    calls = [{{ name = "task", input = {{ subagent_type = "{child}", prompt = "{PROMPT}" }} }}]
    [[conversation.reply]]
    text = "{{{{results}}}}"
    """
    for system, child in [("lead", "middle"), ("relay", "leaf")]
)


class Relay(http.server.ThreadingHTTPServer):
    """Forwards POST requests to `upstream`, except for the first that has the tool's result."""

    def __init__(self, upstream: str) -> None:
        super().__init__(("127.0.0.1", 0), RelayHandler)
        self.upstream = urllib.parse.urlsplit(upstream).netloc
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.bodies: list[bytes] = []
        self.strays: list[str] = []
        self.withheld = threading.Event()
        threading.Thread(target=self.serve_forever, daemon=True).start()


class RelayHandler(http.server.BaseHTTPRequestHandler):
    server: Relay

    def do_POST(self) -> None:
        if not self.path.startswith("/"):
            return self.do_CONNECT()
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.bodies.append(body)
        if WEATHER.encode() in body and not self.server.withheld.is_set():
            self.server.withheld.set()
            self.rfile.read()
            return
        connection = http.client.HTTPConnection(self.server.upstream)
        with contextlib.closing(connection):
            connection.request("POST", self.path, body, dict(self.headers))
            response = connection.getresponse()
            self.send_response(response.status)
            self.send_header("content-type", response.headers.get("content-type", ""))
            self.end_headers()
            self.wfile.write(response.read())

    def do_CONNECT(self) -> None:
        """Records and refuses an attempt to use the relay as a proxy."""
        self.server.strays.append(self.path)
        self.send_error(403)

    do_GET = do_CONNECT

    def log_message(self, format: str, *args: object) -> None:
        pass


def require(condition: bool, problem: str) -> None:
    if not condition:
        sys.exit(f"interop: {problem}")


def write_project(project: Path, leaf_model: str) -> None:
    files = {
        "parents.toml": PARENTS,
        "bot/instructions.md": "You lead.",
        "bot/subagents/middle.md": "---\ndescription: Passes a question on.\n---\nYou relay.",
        # A small model calls its tool most reliably if it has no instructions and no other tool.
        "bot/subagents/leaf.md": f"---\ndescription: Answers.\nmodel: {leaf_model}\ntools: []\n"
        "max_output_tokens: 200\ndisallowedTools: task, read_output\n---",
        "bot/tools/get_weather.toml": 'description = "Get the weather in a city"\n'
        f"command = 'echo ran >> ../ran; echo {WEATHER}'\n"
        '[input]\nrequired = ["city"]\nproperties.city = { type = "string" }',
    }
    for name, text in files.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text + "\n")


def kill_and_resume(abide: Path, upstream: str, parent_model: str, leaf_model: str) -> None:
    with tempfile.TemporaryDirectory() as directory, Relay(upstream) as relay:
        root = Path(directory)
        write_project(root / "project", leaf_model)
        env = {"PATH": os.environ["PATH"], "HOME": directory}
        env |= dict.fromkeys(["ANTHROPIC_BASE_URL", "OPENAI_BASE_URL"], relay.url)
        env |= dict.fromkeys(["ANTHROPIC_API_KEY", "OPENAI_API_KEY"], "sk-made-up-for-interop")

        @contextlib.contextmanager
        def run() -> Iterator[subprocess.Popen[bytes]]:
            command = [abide, "run", PROMPT, "--key=k", "--json", "--model", parent_model]
            command += ["--max-steps=20", "--max-retries=1", "--no-checkpoints"]
            with subprocess.Popen(
                command, cwd=root / "project", env=env, stdout=subprocess.PIPE
            ) as process:
                try:
                    yield process
                finally:
                    process.kill()

        with run() as first:
            while not relay.withheld.wait(0.1):
                if first.poll() is not None:
                    require(False, f"the tool was not called: {first.communicate()[0][-2000:]!r}")
        sent, calls = len(relay.bodies), (root / "ran").read_text()
        with run() as second:
            events = second.communicate(timeout=TIMEOUT_SECONDS)[0].splitlines()
        relay.shutdown()

        result = json.loads(events[-1])
        endings = [it["status"] for it in map(json.loads, events) if it["type"] == "runEnded"]
        require(endings == ["finished"] * 3, f"the agents ended as {endings}: {result}")
        require(relay.bodies[sent] == relay.bodies[sent - 1], "the resumed request differs")
        require((root / "ran").read_text() == calls, "the tool ran again")
        print(f"{leaf_model}: {len(relay.bodies)} requests, answer {result['text'].strip()!r}")


@contextlib.contextmanager
def litellm(mock: str) -> Iterator[str]:
    """Starts LiteLLM's proxy before the mock. Fails if it tries to reach any other host."""
    models = [
        {
            "model_name": f"to-{api}",
            "litellm_params": {"model": f"{api}/mock", "api_key": "made-up", **more},
        }
        for api, more in [
            ("anthropic", {"api_base": mock}),
            # LiteLLM translates Messages to Responses, and the mock stores no responses.
            ("openai", {"api_base": f"{mock}/v1", "store": False}),
        ]
    ]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as directory, Relay(mock) as trap:
        config = Path(directory, "config.yaml")
        settings = {"master_key": "sk-made-up-for-interop"}
        config.write_text(json.dumps({"model_list": models, "general_settings": settings}))
        env = {"PATH": os.environ["PATH"], "HOME": directory, "NO_PROXY": "127.0.0.1"}
        env |= dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY"], trap.url)
        env |= {f"LITELLM_LOCAL_{name}": "True" for name in LITELLM_LISTS}
        command = [sys.executable, "-c", "import litellm; litellm.run_server()"]
        command += ["--config", str(config), "--host", "127.0.0.1", "--port", str(port)]
        url = f"http://127.0.0.1:{port}"
        with subprocess.Popen(command, cwd=directory, env=env, stdout=subprocess.DEVNULL) as proxy:
            try:
                while not is_alive(url):
                    require(proxy.poll() is None, "LiteLLM did not start")
                    time.sleep(0.2)
                yield url
            finally:
                proxy.terminate()
        trap.shutdown()
        require(not trap.strays, f"LiteLLM tried to reach {trap.strays}")


def is_alive(url: str) -> bool:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with contextlib.suppress(OSError), direct.open(f"{url}/health/liveliness"):
        return True
    return False


def main(programs: Path, server: str, url: str = "") -> None:
    abide = programs.resolve() / "abide"
    if server == "llama":
        for prefix in ["anthropic", "openai", "openai-responses"]:
            kill_and_resume(abide, url, "script/parents.toml", f"{prefix}/local")
        return
    pipe = subprocess.PIPE
    with subprocess.Popen([programs / "nested-tree"], stdin=pipe, stdout=pipe, text=True) as mock:
        assert mock.stdout
        with litellm(mock.stdout.readline().strip()) as url:
            for prefix, api in LITELLM_ROUTES:
                kill_and_resume(abide, url, f"{prefix}/to-{api}", f"{prefix}/to-{api}")
    require(mock.returncode == 0, "the mock refused requests")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
