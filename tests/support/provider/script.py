"""What a model will say, in no protocol's terms."""

import base64
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from uuid import uuid4

# Each reply reports this usage.
TOKENS_IN, TOKENS_OUT = 10, 5


class Refused(Exception):
    """A request that a real provider would answer with 400."""


def require(condition, why):
    if not condition:
        raise Refused(why)


def require_name(name):
    require(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name), f"the name {name!r} does not match the pattern")


def require_object(arguments):
    """As vLLM and llama.cpp do, which parse the arguments for the chat template."""
    require(isinstance(arguments, str), "arguments must be text")
    parsed = json.loads(arguments, parse_constant=lambda name: require(False, f"{name} is not JSON"))
    require(isinstance(parsed, dict), "arguments must be an object")


def new_id(prefix):
    return f"{prefix}_{uuid4().hex[:20]}"


def sign(*values):
    return base64.b64encode(hashlib.sha256(json.dumps(values, sort_keys=True).encode()).digest()).decode()


def pieces(text):
    """The text as a stream brings it."""
    return [text[start : start + 7] for start in range(0, len(text), 7)]


@dataclass(frozen=True)
class Reasoning:
    """Signed where the protocol signs it. In Gemini, the first call of a reply is always signed."""

    text: str


@dataclass(frozen=True)
class Call:
    """`arguments` is a value, or text that is sent as it is. Without `id` it gets a new one, or none in Gemini.

    Where a protocol has no room for text that is not JSON, the reply is what its provider gives then: an empty `input`
    with `max_tokens` from Anthropic, unless streamed, and `MALFORMED_FUNCTION_CALL` from Gemini.
    """

    name: str
    arguments: object = field(default_factory=dict)
    id: str | None = None

    @property
    def text(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)

    @property
    def value(self):
        """The arguments, or None if they are not JSON."""
        try:
            return json.loads(self.text)
        except ValueError:
            return None


@dataclass(frozen=True)
class Raw:
    """A block, item or part in the protocol's own terms, such as a provider-run tool. In Chat, message fields."""

    value: dict


class Reply:
    """One response. Its parts are text, `Reasoning`, `Call` and `Raw`.

    `cut_off`: the model ran out of tokens. `finish`: a finish reason in the protocol's own words.
    `alternatives`: more replies, as further choices or candidates.
    `breaks`, before the finish reason is sent: "cut" drops the connection, "ends" closes the body in good order, and
    "hangs" waits until the caller hangs up or `resume` is set.
    """

    def __init__(self, *parts, cut_off=False, finish=None, alternatives=(), breaks=None, headers=None):
        self.parts, self.cut_off, self.finish, self.alternatives = parts, cut_off, finish, alternatives
        self.breaks, self.headers, self.resume = breaks, headers or {}, threading.Event()

    @property
    def calls(self):
        return [part for part in self.parts if isinstance(part, Call)]


@dataclass(frozen=True)
class Failure:
    """An error status, with the protocol's error body."""

    status: int
    message: str = "The provider failed."
    headers: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Answer:
    """A call in a request's history, and the result that the model was given for it."""

    name: str
    text: str


@dataclass(frozen=True)
class Written:
    """A reply in one protocol: as a body, and as the events of a stream before and from its finish reason."""

    body: dict
    events: list
    closing: list
