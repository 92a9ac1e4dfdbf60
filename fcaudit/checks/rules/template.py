"""A message or a question, in which `{…}` is an expression."""

import json
import re
from decimal import Decimal
from typing import Any

from fcaudit.checks.jsontext import printable
from fcaudit.checks.rules.errors import ExpressionError, SourceError
from fcaudit.checks.rules.expression import Expression
from fcaudit.checks.rules.scope import Scope

# For all of one text's values together.
MOST_CHARACTERS = 20_000

_BRACES = re.compile(r"\{\{|\}\}|[{}]")
# Within an expression, a brace counts unless it is in a string: raw or not, with one quote or three.
_STRING_OR_BRACE = re.compile(
    r"""[rR](?P<raw>'''|\"\"\"|['"]).*?(?P=raw)|(?P<quote>'''|\"\"\"|['"])(?:\\.|[^\\])*?(?P=quote)|[{}]""", re.DOTALL
)


class Template:
    """Raises `SourceError` for a text that does not compile."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._parts: list[str | Expression] = []
        # By the offset at which each starts.
        self.expressions: dict[int, Expression] = {}
        at = 0
        while found := _BRACES.search(text, at):
            self._parts.append(text[at : found.start()])
            if found[0] == "}":
                raise SourceError("this } closes nothing. Write }} for a brace.", found.start())
            if found[0] == "{":
                at = self._add_expression(found.end())
            else:
                self._parts.append(found[0][0])
                at = found.end()
        self._parts.append(text[at:])
        self.uses = frozenset(name for one in self.expressions.values() for name in one.uses)
        self.facts = frozenset(name for one in self.expressions.values() for name in one.facts)

    def __repr__(self) -> str:
        return f"Template({self.text!r})"

    def _add_expression(self, start: int) -> int:
        """Returns the offset after its closing brace."""
        end = _closing_brace(self.text, start)
        try:
            self.expressions[start] = Expression(self.text[start:end])
        except SourceError as error:
            raise SourceError(str(error), start + error.offset) from None
        self._parts.append(self.expressions[start])
        return end + 1

    def render(self, scope: Scope, on_error: str | None = None) -> str:
        """Each value is shown whole and on one line. One that cannot be raises, or is replaced by `on_error`."""
        pieces, room = [], MOST_CHARACTERS
        for part in self._parts:
            if isinstance(part, str):
                pieces.append(part)
                continue
            try:
                pieces.append(_shown(part.evaluate(scope), room))
                room -= len(pieces[-1])
            except ExpressionError as error:
                if on_error is None:
                    raise ExpressionError(f"{{{printable(part.text, 200)}}}: {error}") from None
                pieces.append(on_error)
        return "".join(pieces)


def _closing_brace(text: str, start: int) -> int:
    depth = 1
    for token in _STRING_OR_BRACE.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if not depth:
            return token.start()
    raise SourceError("this { is never closed. Write {{ for a brace.", start - 1)


def _shown(value: Any, room: int) -> str:
    text = printable(value if isinstance(value, str) else _natural_json(value), room + 1)
    if len(text) > room:
        raise ExpressionError(f"it is too long to show whole: a text has room for {MOST_CHARACTERS:,} characters.")
    return text


def _natural_json(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_natural_json, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_natural_json(key)}: {_natural_json(child)}' for key, child in value.items())}}}"
    if isinstance(value, float):
        return format(Decimal(repr(value or 0.0)), "f").removesuffix(".0")
    return json.dumps(value, ensure_ascii=False)
