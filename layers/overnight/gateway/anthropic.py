"""Anthropic's Messages protocol: the most that a request can use, and what its response says it used."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from overnight.core.budgets.models import Usage
from overnight.kit.errors import Invalid

# What the provider adds around a request (its tool-use prompt, for one), and the most that one image becomes.
_OVERHEAD_TOKENS = 2_000
_IMAGE_TOKENS = 5_000
_MAX_OUTPUT_TOKENS = 1_000_000
# Each of these is billed at other rates, or runs more turns at the provider than `max_tokens` bounds.
_UNBOUNDED_FIELDS = ("mcp_servers", "container", "speed", "inference_geo", "fallbacks")
_LONG_CONTEXT_TOKENS = 1_000_000
_END_OF_EVENT = re.compile(rb"\r\n\r\n|\n\n")

_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
}


def error_body(status: int, message: str) -> dict[str, Any]:
    kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
    return {"type": "error", "error": {"type": kind, "message": message}}


def error_event(status: int, message: str) -> bytes:
    return f"event: error\ndata: {json.dumps(error_body(status, message))}\n\n".encode()


def context_window(usual: int, betas: Sequence[str]) -> int:
    """A beta header can widen a model's window."""
    return max(usual, _LONG_CONTEXT_TOKENS) if any("context-1m" in beta for beta in betas) else usual


@dataclass(frozen=True)
class MessagesRequest:
    model: str
    max_tokens: int
    prompt_bound: int | None  # None: only the model's context window bounds it
    caches_for_an_hour: bool

    @classmethod
    def parse(cls, body: bytes) -> "MessagesRequest":
        try:
            request = json.loads(body, object_pairs_hook=_without_repeats)
        except (ValueError, RecursionError):
            raise Invalid("The request is not valid JSON, or repeats a field.") from None
        if not isinstance(request, dict):
            raise Invalid("The request must be a JSON object.")
        model, max_tokens = request.get("model"), request.get("max_tokens")
        if not (isinstance(model, str) and 0 < len(model) <= 200 and model.isprintable()):
            raise Invalid("model must be a model's name.")
        if type(max_tokens) is not int or not 0 <= max_tokens <= _MAX_OUTPUT_TOKENS:
            raise Invalid(f"max_tokens must be a whole number up to {_MAX_OUTPUT_TOKENS:,}.")
        _refuse_unbounded(request)
        objects = list(_objects(request))
        kinds = [item.get("type") for item in objects]
        # A token is at least a byte of text. A document's pages are billed as images, however few bytes they take.
        prompt_bound = len(body) + _OVERHEAD_TOKENS + _IMAGE_TOKENS * kinds.count("image")
        return cls(
            model=model,
            max_tokens=max_tokens,
            prompt_bound=None if "document" in kinds else prompt_bound,
            caches_for_an_hour=any(item.get("ttl") == "1h" for item in objects),
        )

    def worst_case(self, context_window: int) -> Usage:
        """Every token of the prompt in the dearest class that the request allows, and all the output it asks for."""
        prompt = min(self.prompt_bound or context_window, context_window)
        dearest = "cache_write_1h_tokens" if self.caches_for_an_hour else "cache_write_tokens"
        return Usage(output_tokens=self.max_tokens, **{dearest: prompt})


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # The body is relayed as it came, and the provider might read the other of two values.
    unique = dict(pairs)
    if len(unique) < len(pairs):
        raise ValueError("repeated field")
    return unique


def _objects(value: object) -> Iterator[dict[str, Any]]:
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            yield item
            pending.extend(item.values())
        elif isinstance(item, list):
            pending.extend(item)


def _refuse_unbounded(request: dict[str, Any]) -> None:
    tools = request.get("tools")
    features = [name for name in _UNBOUNDED_FIELDS if request.get(name) not in (None, [], "standard", "global")]
    features += [
        str(tool["type"])[:100]
        for tool in (tools if isinstance(tools, list) else [])
        if isinstance(tool, dict) and tool.get("type") not in (None, "custom")
    ]
    features += [
        "compaction" for edit in _objects(request.get("context_management")) if "compact" in str(edit.get("type"))
    ]
    if features:
        raise Invalid(f"{features[0]!a} can't be used under a budget: its cost has no bound.", code="unbounded_cost")


class Meter:
    """Reads usage from a response as it passes."""

    def __init__(self) -> None:
        self._counts: dict[str, Any] = {}
        self._pending = b""
        self._content_bytes = 0
        self._thinks = False
        self.complete = False  # the provider's final count has come
        self.stopped = False
        self.failed = False  # the provider sent an error event

    @property
    def exact(self) -> bool:
        """An error before the message has begun is a refusal, which costs nothing."""
        return self.complete or (self.failed and not self._counts and not self._content_bytes)

    def feed(self, chunk: bytes) -> bytes:
        """Take a piece of a stream. Returns the events that are now whole, byte for byte."""
        self._pending += chunk
        start = 0
        for boundary in _END_OF_EVENT.finditer(self._pending):
            self._read_event(self._pending[start : boundary.start()])
            start = boundary.end()
        whole, self._pending = self._pending[:start], self._pending[start:]
        return whole

    def flush(self) -> bytes:
        rest, self._pending = self._pending, b""
        self._read_event(rest)
        return rest

    def read_message(self, body: bytes) -> None:
        self.complete = self._overwrite(_loads(body).get("usage"))

    def usage(self, worst_case: Usage) -> Usage:
        """The provider's count if it came whole. Otherwise an estimate, which errs high."""
        written = _count(self._counts, "cache_creation_input_tokens")
        for_an_hour = min(written, _count(self._counts.get("cache_creation"), "ephemeral_1h_input_tokens"))
        counted = Usage(
            input_tokens=_count(self._counts, "input_tokens"),
            cache_read_tokens=_count(self._counts, "cache_read_input_tokens"),
            cache_write_tokens=written - for_an_hour,
            cache_write_1h_tokens=for_an_hour,
            output_tokens=_count(self._counts, "output_tokens"),
        )
        if self.exact:
            return counted
        if not counted.prompt_tokens:
            return worst_case
        # Thinking is billed in full, but shown in summary or not at all.
        output = worst_case.output_tokens if self._thinks else counted.output_tokens + self._content_bytes
        return counted.model_copy(update={"output_tokens": min(output, worst_case.output_tokens)})

    def _read_event(self, event: bytes) -> None:
        data = _loads(b"\n".join(line[5:] for line in event.splitlines() if line.startswith(b"data:")))
        match data:
            case {"type": "message_start", "message": {"usage": usage}}:
                self._overwrite(usage)
            case {"type": "message_delta", "usage": usage}:
                self.complete = self._overwrite(usage)
            case {"type": "message_stop"}:
                self.stopped = True
            case {"type": "error"}:
                self.failed = True
            case {"type": "content_block_start", "content_block": {"type": "thinking" | "redacted_thinking"}}:
                self._thinks = True
            case {"type": "content_block_delta", "delta": dict(delta)}:
                self._content_bytes += sum(len(ascii(part)) for name, part in delta.items() if name != "type")

    def _overwrite(self, usage: object) -> bool:
        """Counts are cumulative, and one that is left out keeps its value."""
        if not isinstance(usage, dict):
            return False
        self._counts |= {name: value for name, value in usage.items() if value is not None}
        return isinstance(usage.get("output_tokens"), int)


def _loads(data: bytes) -> dict[str, Any]:
    try:
        parsed = json.loads(data)
    except ValueError:
        return {}
    return parsed if isinstance(parsed, dict) else {}


def _count(counts: object, name: str) -> int:
    value = counts.get(name) if isinstance(counts, dict) else None
    return value if isinstance(value, int) and value > 0 else 0
