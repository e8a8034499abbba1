"""Validates saved request bodies against the official SDKs' request types.

Run it through scripts/check-requests. Unlike a type checker, it refuses unknown keys too.
"""

import collections.abc
import functools
import json
import sys
import types
import typing
from pathlib import Path
from typing import Any

import typing_extensions
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from openai.types.chat import ChatCompletionAssistantMessageParam
from openai.types.chat import ChatCompletionMessageFunctionToolCallParam as ChatCall
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from typing_extensions import NoExtraItems, get_type_hints, is_typeddict

REQUEST_TYPES = {
    "anthropic": MessageCreateParamsStreaming,
    "chat": CompletionCreateParamsStreaming,
    "responses": ResponseCreateParamsStreaming,
}

# The fields that other services add to Chat Completions. abide sends one only to a service that
# sent it or asked for it.
EXTENSIONS: dict[Any, set[str]] = {
    ChatCompletionAssistantMessageParam: {
        "reasoning_content",
        "reasoning",
        "reasoning_details",
        "extra_content",
    },
    ChatCall: {"extra_content"},
}

# Requests that must be refused, which shows that the check can fail.
INVALID = {
    "anthropic": {"max_tokens": 1, "messages": [{"role": "user", "content": [{"type": "text"}]}]},
    "chat": {"messages": [{"role": "user", "content": "Hi", "unknown": 1}]},
    "responses": {
        "input": [{"type": "function_call", "call_id": "a", "name": "b", "arguments": {}}]
    },
}


@functools.cache
def fields(shape: Any) -> tuple[dict[str, Any], set[str]]:
    """Returns the type of each key of a TypedDict, and the keys that it requires."""
    marked = get_type_hints(shape, include_extras=True)
    required = {
        key for key, hint in marked.items() if typing.get_origin(hint) is typing_extensions.Required
    }
    return get_type_hints(shape), required


def problems(value: Any, hint: Any, path: str) -> list[str]:
    """Returns the ways in which a JSON value does not have the type `hint`."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    wrong = [f"{path}: {json.dumps(value)[:80]} is not {getattr(hint, '__name__', hint)}"]
    if hint in (Any, object):
        return []
    if hasattr(hint, "__value__"):
        return problems(value, hint.__value__, path)
    if origin in (typing.Union, types.UnionType):
        attempts = (problems(value, choice, path) for choice in arguments)
        return min(
            attempts, key=lambda found: (found != [], is_other_kind(found, path), len(found))
        )
    if origin is typing.Literal:
        return [] if value in arguments else wrong
    if is_typeddict(hint):
        return object_problems(value, hint, path) if isinstance(value, dict) else wrong
    if origin in (dict, collections.abc.Mapping):
        if not isinstance(value, dict):
            return wrong
        return [it for key in value for it in problems(value[key], arguments[1], f"{path}.{key}")]
    if origin in (list, collections.abc.Iterable, collections.abc.Sequence):
        if not isinstance(value, list):
            return wrong
        items = enumerate(value)
        return [it for at, item in items for it in problems(item, arguments[0], f"{path}[{at}]")]
    return [] if type(value) is hint or (hint is float and type(value) is int) else wrong


def object_problems(value: dict[str, Any], shape: Any, path: str) -> list[str]:
    hints, required = fields(shape)
    found = [f"{path}: {shape.__name__} needs {key}" for key in required - value.keys()]
    for key, field in value.items():
        if key in hints:
            found += problems(field, hints[key], f"{path}.{key}")
        elif key not in EXTENSIONS.get(shape, ()) and not allows_extra_keys(shape):
            found.append(f"{path}: {shape.__name__} has no {key}")
    return found


def allows_extra_keys(shape: Any) -> bool:
    return getattr(shape, "__extra_items__", NoExtraItems) is not NoExtraItems


def is_other_kind(found: list[str], path: str) -> bool:
    """Returns whether the problems come from a member of a union that the value is not meant as."""
    places = (f"{path}:", f"{path}.type:", f"{path}.role:")
    return any(it.startswith(places) and " is not " in it for it in found)


def main(directory: Path) -> int:
    failures = []
    for api, request_type in REQUEST_TYPES.items():
        if not problems({"model": "m", "stream": True, **INVALID[api]}, request_type, api):
            failures.append(f"an invalid {api} request was accepted")
        files = sorted(directory.glob(f"{api}-*.json"))
        if not files:
            failures.append(f"{directory} has no {api} request")
        for file in files:
            failures += problems(json.loads(file.read_bytes()), request_type, file.name)
        print(f"{api}: checked {len(files)} shapes of request")
    for failure in failures:
        print(failure, file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
