"""A place in a distributed trace, as W3C Trace Context writes it. The core only carries it along with a call."""

import re
from dataclasses import dataclass, replace
from typing import Self

# Only a version after 00 may have further fields.
_PARENT = re.compile(
    r"(?!ff)(?P<version>[0-9a-f]{2})-(?!0{32})(?P<trace>[0-9a-f]{32})-(?!0{16})(?P<span>[0-9a-f]{16})"
    r"-(?P<flags>[0-9a-f]{2})(?P<further>-.*)?"
)
# "Sampled" and "random id". The standard has any other flag cleared.
_KNOWN_FLAGS = 0b11
_MEMBER = re.compile(r"[a-z0-9][a-z0-9_*/@-]*=[^,=]+")
_LONGEST_STATE = 512


@dataclass(frozen=True, slots=True)
class TraceContext:
    traceparent: str
    tracestate: str | None = None

    @classmethod
    def read(cls, traceparent: object, tracestate: object = None) -> Self | None:
        """What is malformed is ignored, as the standard asks: a broken trace must not stop a request."""
        found = _PARENT.fullmatch(traceparent.strip()) if isinstance(traceparent, str) else None
        if not found or (found["version"] == "00" and found["further"]):
            return None
        flags = int(found["flags"], 16) & _KNOWN_FLAGS
        return cls(f"00-{found['trace']}-{found['span']}-{flags:02x}", _state(tracestate))

    @property
    def trace_id(self) -> str:
        return self.traceparent.split("-")[1]

    @property
    def headers(self) -> dict[str, str]:
        """MCP's `_meta` has the same names."""
        return {"traceparent": self.traceparent} | ({"tracestate": self.tracestate} if self.tracestate else {})

    def at_span(self, span_id: int) -> Self:
        version, trace_id, _, flags = self.traceparent.split("-")
        return replace(self, traceparent=f"{version}-{trace_id}-{span_id:016x}-{flags}")


def _state(given: object) -> str | None:
    if not isinstance(given, str) or len(given) > _LONGEST_STATE:
        return None
    members = [member.strip() for member in given.split(",") if member.strip()]
    state = ",".join(members)
    return state if state and state.isascii() and state.isprintable() and all(map(_MEMBER.fullmatch, members)) else None
