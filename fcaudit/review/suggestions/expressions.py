"""Writes the CEL of a suggested rule."""

import json
import re
from collections.abc import Callable

from fcaudit.review.suggestions.traffic import Steps, Tool

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_RESERVED = frozenset(
    {
        *("true", "false", "null", "in", "as", "break", "const", "continue", "else", "for", "function", "if"),
        *("import", "let", "loop", "package", "namespace", "return", "var", "void", "while"),
    }
)


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def member(of: str, name: str) -> str:
    return f"{of}.{name}" if _NAME.fullmatch(name) and name not in _RESERVED else f"{of}[{quoted(name)}]"


def for_every_value(tool: Tool, steps: Steps, test: Callable[[str], str]) -> str:
    """True if `test` holds for each value at the path. An argument that is left out, or null, passes."""

    def from_step(index: int, value: str) -> str:
        if index == len(steps):
            return test(value)
        if (step := steps[index]) is None:
            item = "item" + str(steps[:index].count(None) or "")
            return f"{value}.all({item}, {from_step(index + 1, item)})"
        inner = member(value, step)
        rest = from_step(index + 1, inner)
        if tool.requires(steps[: index + 1]):
            return rest
        is_absent = f"!({quoted(step)} in {value})" if inner.endswith("]") else f"!has({inner})"
        return f"{is_absent} || {inner} == null || " + (f"({rest})" if " && " in rest else rest)

    return from_step(0, "args")


def label_of(steps: Steps) -> str:
    """For a rule's name and message: `legs_fare` for `$.legs[*].fare`."""
    return re.sub(r"\W+", "_", "_".join(step for step in steps if step))[:100]
