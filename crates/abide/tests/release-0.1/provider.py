"""A loopback model provider for the stored agents, on all three APIs.

    provider.py DIRECTORY [--stall]

It prints its URL, and saves each request's body in DIRECTORY as 01.json, 02.json and so on. With
--stall, it never answers the builder's second request. A reply depends only on the request.

The `test-provider` crate is not used because it checks signatures with a hash that can change
between versions of Rust, and the signatures in these stores must stay valid.
"""

import itertools
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

COMMIT = "GIT_AUTHOR_DATE='@0 +0000' GIT_COMMITTER_DATE='@0 +0000' git commit -qm"


def shell(mark, command):
    return "shell", {"command": f'echo {mark} >> "$MARKS/ran"; mkdir -p out; {command}'}


def task(subagent, prompt):
    return "task", {"subagent_type": subagent, "prompt": prompt}


STATUS = "status", {}
# The replies to each prompt, in order. Each is a tool call or the final answer.
REPLIES = {
    "Draft the plan.": [
        shell("draft", f"echo Plan > out/PLAN; git add out; {COMMIT} Draft"),
        "Drafted.",
    ],
    "Sign the plan.": [shell("sign", "echo 'Signed, Zoë' >> out/PLAN"), "Signed, Zoë."],
    "Check the plan.": [STATUS, "Checked."],
    "Release it.": [
        shell("version", f"echo 1.0 > out/VERSION; git add out; {COMMIT} Version"),
        task("writer", "Write the notes."),
        STATUS,
        "Released.",
    ],
    "Write the notes.": [
        ("write", {"path": "out/NOTES", "content": 'Café "notes" 🎉\n'}),
        task("builder", "Build it."),
        "Written.",
    ],
    "Build it.": [shell("build", "echo Built > out/BUILD; exit 3"), STATUS, "Built."],
    "Announce it.": [
        shell("prepare", "echo Ready > out/POST"),
        ("announce", {"channel": "news"}),
        STATUS,
        "Announced.",
    ],
    "Report the status, s'il vous plaît.": [STATUS, "Reported."],
}
THOUGHT = 'First I think: "é\\🎉".\n'


def anthropic(tag, text, call):
    usage = {"input_tokens": 10, "cache_read_input_tokens": 3, "cache_creation_input_tokens": 2}
    blocks = [
        (
            {"type": "thinking", "thinking": ""},
            {"type": "thinking_delta", "thinking": THOUGHT},
            {"type": "signature_delta", "signature": f"signed+{tag}/=="},
        ),
        ({"type": "redacted_thinking", "data": f"redacted+{tag}/=="},),
        ({"type": "text", "text": ""}, {"type": "text_delta", "text": text}),
    ]
    if call:
        start = {"type": "tool_use", "id": f"call_{tag}", "name": call["name"], "input": {}}
        blocks.append((start, {"type": "input_json_delta", "partial_json": call["arguments"]}))
    yield {"type": "message_start", "message": {"role": "assistant", "usage": usage}}
    for index, (start, *deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    stop = {"stop_reason": "tool_use" if call else "end_turn"}
    yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 5}}
    yield {"type": "message_stop"}


def chat(tag, text, call):
    details = [{"type": "reasoning.encrypted", "data": f"encrypted+{tag}/==", "index": 0}]
    delta = {"reasoning_content": THOUGHT, "reasoning_details": details, "content": text}
    if call:
        extra = {"google": {"thought_signature": f"signed+{tag}/=="}}
        fields = {"id": f"call_{tag}", "type": "function", "function": call, "extra_content": extra}
        delta["tool_calls"] = [{"index": 0, **fields}]
    yield {"choices": [{"index": 0, "delta": delta}]}
    yield {
        "choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls" if call else "stop"}],
        "usage": {"prompt_tokens": 10, "completion_tokens": 5},
    }
    yield "[DONE]"


def responses(tag, text, call):
    reasoning = {
        "summary": [{"type": "summary_text", "text": THOUGHT}],
        "encrypted_content": f"encrypted+{tag}/==",
    }
    content = [{"type": "output_text", "text": text, "annotations": []}]
    items = [
        {"type": "reasoning", "id": f"rs_{tag}", **reasoning},
        {"type": "message", "id": f"msg_{tag}", "role": "assistant", "content": content},
    ]
    if call:
        items.append({"type": "function_call", "id": f"fc_{tag}", "call_id": f"call_{tag}", **call})
    for index, item in enumerate(items):
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    usage = {"input_tokens": 10, "output_tokens": 5}
    response = {"status": "completed", "output": items, "usage": usage}
    yield {"type": "response.completed", "response": response}


APIS = {"/v1/messages": anthropic, "/v1/chat/completions": chat, "/v1/responses": responses}
NUMBERS = itertools.count(1)


def latest_prompt(request):
    messages = request.get("messages") or request["input"]
    contents = [message["content"] for message in messages if message.get("role") == "user"]
    parts = [[{"text": it}] if isinstance(it, str) else it for it in contents]
    return [part["text"] for part in itertools.chain(*parts) if "text" in part][-1]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        Path(sys.argv[1], f"{next(NUMBERS):02}.json").write_bytes(body)
        prompt = latest_prompt(json.loads(body))
        # A call's id is made from its tag, so the ids in the request show which reply is next.
        tags = (f"{prompt.split()[0].lower()}_{step}" for step in itertools.count())
        step, tag = next(it for it in enumerate(tags) if f'"call_{it[1]}"'.encode() not in body)
        if tag == "build_1" and "--stall" in sys.argv:
            print("stalled", flush=True)
            threading.Event().wait()

        reply = REPLIES[prompt][step]
        text, call = reply, None
        if not isinstance(reply, str):
            text, call = "Next step.", {"name": reply[0], "arguments": json.dumps(reply[1])}
        self.send_response_only(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for event in APIS[self.path](tag, text, call):
            name = f"event: {event['type']}\n" if "type" in event else ""
            data = event if isinstance(event, str) else json.dumps(event)
            self.wfile.write(f"{name}data: {data}\n\n".encode())


server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
print(f"http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
