"""The errors of compiling and evaluating an expression, reworded so that the rule's author can act on them."""

import re
from collections.abc import Iterable

from rapidfuzz import fuzz, process

from fcaudit.policy.jsontext import printable

OVER_BUDGET = "it could take more than its budget of time or memory on these values"

STILL_OPTIONAL = "its value is optional; say what to use if it is absent, as in args.?tip.orValue(0)"

_STATUS = re.compile(r"^[A-Z_]+: | \[[A-Z_]+\]$")
_NO_OVERLOAD = re.compile(r"No matching overloads found : (.*)\((.*)\)|.*overload for '(.*)' applied to '(.*)'")
_NO_KEY = re.compile(r"Key not found in map : (.*)")


class ExpressionError(ValueError):
    """An expression does not compile, or has no value. The message may quote a value that it read."""


class SourceError(ExpressionError):
    """A fault in the text itself, `offset` characters in."""

    def __init__(self, message: str, offset: int) -> None:
        super().__init__(message)
        self.offset = offset

    def place_in(self, text: str) -> str:
        before = text[: self.offset].split("\n")
        column = f"column {len(before[-1]) + 1}"
        return f"line {len(before)}, {column}" if "\n" in text.rstrip() else column


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """The end of an error message: ". Did you mean X?" if a known name is close, and otherwise "."."""
    near = process.extractOne(name[:100], sorted(known), scorer=fuzz.ratio, score_cutoff=70)
    return f". Did you mean {printable(near[0], 128)}?" if near else "."


def missing_field(name: str) -> str:
    """The start of the message that `reworded` gives for reading a field that is not there."""
    return f'there is no field "{name}"'


def reworded(complaint: str) -> str:
    """The runtime's error message, replaced with advice where it would puzzle a rule's author."""
    complaint = printable(_STATUS.sub("", complaint), 300)
    if "Iteration budget exceeded" in complaint:
        return "it went over its budget of 10,000 iterations"
    if "Unimplemented type: 17" in complaint:
        return STILL_OPTIONAL
    if found := _NO_KEY.fullmatch(complaint):
        return f"there is no field {found[1]}; test for one that may be absent with has()"
    if "SELECT to non-message type" in complaint or complaint.endswith("found : _[?_]"):
        return "it reads a field of something that is no object, such as null"
    if found := _NO_OVERLOAD.fullmatch(complaint):
        function = (found[1] or found[3] or "").strip("_@").replace("ranks", "sort")
        types = re.findall(r"\w+", (found[2] or found[4] or "").replace("int64", "int").replace("_type", ""))
        if sorted(types) == ["double", "int"]:
            return (
                f"{function} cannot mix an int with a double; convert with double(), as in double(size(args.a)) == 1.5"
            )
        if types:
            return f"{function} does not apply to ({', '.join(types)})"
    return complaint
