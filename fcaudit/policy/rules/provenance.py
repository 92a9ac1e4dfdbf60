"""Where a value came from: `typed(value)` looks in the user's messages, and `returned_by(value, tool)` in results."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache, cached_property
from typing import Any

from fcaudit.policy import omissions
from fcaudit.policy.jsontext import printable
from fcaudit.policy.redaction import MASK
from fcaudit.policy.rules import numbers
from fcaudit.policy.rules.history import worked_out

# What either function is given. A fraction such as 1/3 comes as bytes, as `numbers` explains.
Sought = str | numbers.Carried | None

# Put at both ends of each word. No text that a rule reads has one.
_EDGE = "\0"
_OTHER_SPACES = re.compile("[\u00a0\u2007\u2009\u202f\u3000]")
# Thai, Lao, Burmese, Khmer, Chinese, Japanese and Korean, which put no space between a number and the next word.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\ud7ff\uf900-\ufaff\uff66-\uffdc\U00020000-\U0003ffff"


class Provenance:
    """Answers for one conversation. `trust_returned` names the tools whose `returned` results can be relied on."""

    def __init__(
        self, said: Sequence[str], calls: Sequence[Mapping[str, Any]], trust_returned: Collection[str]
    ) -> None:
        self._said, self._calls, self._trust_returned = said, calls, trust_returned
        self._returned: dict[str, _FieldValues] = {}

    def typed(self, value: Sought) -> bool:
        """With the edges of words marked on both sides, a plain search finds only whole values, and in linear time."""
        return any(
            _with_edges(spelling) in self._said_with_edges
            for spelling in _spellings(value)
            if _EDGE not in spelling and any(map(str.isalnum, spelling))
        )

    @cached_property
    def _said_with_edges(self) -> str:
        # No value has three edges in a row, so none is found across two messages.
        return (_EDGE * 3).join(worked_out(self._said, "typed", lambda _, message: _with_edges(message)))

    def returned_by(self, value: Sought, tool: str) -> bool:
        if value is None or value == "":
            return False
        if tool not in self._returned:
            counted = [call for call in self._calls if call["tool"] == tool and self._can_be_relied_on(call)]
            self._returned[tool] = _FieldValues.together(
                worked_out(counted, "returned_by", lambda _, call: _FieldValues([call.get("result")]))
            )
        values = self._returned[tool]
        if (bytes(value) if isinstance(value, bytearray) else value) in values.known:
            return True
        if values.has_gaps:
            name = printable(tool, 128)
            raise ValueError(f"part of a result of {name} is redacted or was left out, so it may have held this value")
        return False

    def _can_be_relied_on(self, call: Mapping[str, Any]) -> bool:
        return call["status"] == "succeeded" or (call["status"] == "returned" and call["tool"] in self._trust_returned)


class _FieldValues:
    """The texts and numbers at any depth of some results. The names of fields are not among them."""

    def __init__(self, results: Iterable[Any]) -> None:
        self.known: set[Any] = set()
        self.has_gaps = False
        left = list(results)
        while left:
            value = left.pop()
            if isinstance(value, dict | list):
                left += value.values() if isinstance(value, dict) else value
            elif isinstance(value, str):
                if MASK in value or omissions.is_marker(value):
                    self.has_gaps = True
                else:
                    self.known.add(value)
            elif isinstance(value, int | float) and not isinstance(value, bool):
                try:
                    self.known.add(numbers.from_json(value))
                except ValueError:
                    # NaN, or hundreds of digits. No expression can ask for such a number.
                    continue

    @classmethod
    def together(cls, parts: Sequence["_FieldValues"]) -> "_FieldValues":
        whole = cls(())
        whole.known.update(*[part.known for part in parts])
        whole.has_gaps = any(part.has_gaps for part in parts)
        return whole


def _spellings(value: Sought) -> list[str]:
    """The number 50 may be written 50, 50.0 or 50.00. Not 50.000, which is fifty thousand in much of the world."""
    if value is None or isinstance(value, str):
        return [value or ""]
    if (digits := numbers.as_decimal(value)) is None:
        return []
    whole, _, decimals = digits.partition(".")
    return [digits, *(f"{whole}.{decimals:0<{places}}" for places in (1, 2) if places > len(decimals))]


def _with_edges(text: str) -> str:
    """The text in lower case, with `_EDGE` round each word, and with no space inside a number."""
    parts = _word().split(_OTHER_SPACES.sub(" ", text.lower()))
    parts[1::2] = [word.replace(" ", "") for word in parts[1::2]]
    return _EDGE.join(parts)


@cache
def _word() -> re.Pattern[str]:
    """What must be matched whole, such as `150`, `-50.5`, `al.b@example.org` or `de89 3704 0044`."""
    # Accents, vowel signs and invisible characters, which `\w` leaves out.
    marks = "".join(one for one in map(chr, range(0x10000)) if unicodedata.category(one) in ("Mn", "Mc", "Cf"))
    letters = rf"[^\W{_UNSPACED}]++"
    group = r"(?=[a-z]{0,3}\d)[a-z\d]"
    return re.compile(
        rf"""(
            (?: [-\u2212.](?=\d)                              # -50 and .5
              | (?=[a-z][a-z]\d\d)                            # an IBAN, whose groups may have letters:
                (?: .{{4}} (?:[ ](?:[a-z]{{4}}[ ])?{group}{{4}}\b){{1,7}} (?:[ ]{group}{{1,3}}\b)?
                  | .{{4}} [ ]?[a-z]{{4}}[ ]?(?=\d{{4}}) )    # nl91 abna 0417 1643 00, or gb29 nwbk 601613 31926819
              | (?=[^\W{_UNSPACED}]) )
            (?: {letters}
              | (?=[^\0-\x7f])[{marks}]
              | (?:[-.@+'\u2019/=%&?\#~\uff0e\u2010\u2011]{{1,3}}|://) {letters}   # addresses, ids and decimals
              | (?<=\d)
                (?: [,:\u066b\u066c](?=\d)                    # 1,500 and 14:30
                  | [十百千万萬亿億만천억]++                    # 5万 is 50,000
                  | (?<![a-z\d]{{13}}) [ ]{{1,3}} (?=\d)(?!\d\d?:\d\d) )   # the next group, unless this was long
            )*+
        )""",
        re.VERBOSE,
    )
