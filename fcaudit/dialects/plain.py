"""fcaudit's own format, for any other source of calls."""

from collections.abc import Iterator, Sequence
from typing import Any

from fcaudit.dialects.base import Dialect, Fit
from fcaudit.dialects.declarations import Declared, Skipped, schema_only_in
from fcaudit.dialects.envelope import field, has, label, objects, proposed, text
from fcaudit.dialects.values import DialectError, Json, Proposal, ProposedCall, Result

FIELDS = ("name", "description", "parameters", "effect")
# Where other formats keep a call's arguments. To pass over one would run the call without them.
_MISPLACED = ("args", "input", "parameters", "params", "function", "functionCall", "function_call", "toolUse")


class Plain(Dialect):
    name = "plain"
    expects = "a list of objects with `name` and `arguments`"

    def fit(self, proposal: Any) -> Fit:
        if not isinstance(proposal, list):
            return Fit.NO
        is_own = all(has(call, "name") and text(call, "type") != "function_call" for call in proposal)
        return Fit.LIKELY if is_own else Fit.POSSIBLE

    def parse(self, proposal: list[Any]) -> Proposal:
        return Proposal(tuple(_call(call, index) for index, call in enumerate(objects(proposal, "proposal"))))

    def answer(self, results: Sequence[Result]) -> list[Json]:
        return [{"id": wire.get("id"), "name": wire.get("name", "")} | told for wire, told in results]

    def declaration_fit(self, entry: Json) -> Fit:
        if not has(entry, "name") or has(entry, "type") or not schema_only_in(entry, "parameters"):
            return Fit.NO
        return Fit.LIKELY if entry.keys() <= set(FIELDS) else Fit.POSSIBLE

    def declared(self, entry: Json) -> Iterator[Declared | Skipped]:
        for key in entry:
            if key not in FIELDS:
                raise DialectError(
                    f"The declaration of '{label(entry['name'])}' has the field '{label(key)}', but an import reads "
                    f"only {', '.join(FIELDS)}. Register a whole definition to set a policy.",
                    entry,
                )
        if entry.get("effect") not in (None, "read", "write"):
            raise DialectError(f"The effect of '{label(entry['name'])}' must be read or write.", entry)
        yield Declared(entry, entry.get("parameters"), entry.get("effect"))

    def declare(self, tool: Json, schema: Json) -> Json:
        return {
            "name": tool["name"],
            "description": tool.get("description") or "",
            "parameters": tool.get("parameters") or schema,
            "effect": tool.get("effect") or "write",
        }


def _call(call: Json, index: int) -> ProposedCall:
    if field(call, "arguments") is None:
        for key in _MISPLACED:
            if field(call, key) is not None:
                raise DialectError(f"`proposal[{index}]` has `{key}`, but a plain call has `name` and `arguments`.")
    if has(call, "role") and not has(call, "arguments"):
        raise DialectError(f"`proposal[{index}]` is a message, but a plain call has `name` and `arguments`.")
    return proposed(call.get("name"), call.get("arguments"), call.get("id"))


DIALECT = Plain()
