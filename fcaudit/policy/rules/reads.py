"""Finds which parts of the variables an expression reads.

Loop variables are followed to their source: `calls.exists(c, c.result.ok)` reads `calls[*].result.ok`.
"""

import json
import re
from dataclasses import dataclass, replace

from fcaudit.policy.jsontext import Location
from fcaudit.policy.paths import Step
from fcaudit.policy.rules.runtime import VARIABLES
from fcaudit.policy.rules.syntax import Bind, Constant, FunctionCall, Identifier, ListOrMap, Loop, Select, SyntaxNode

_BARE = re.compile(r"(?!(?:in|null|true|false)$)[A-Za-z_][A-Za-z0-9_]*")


@dataclass(frozen=True, slots=True)
class Read:
    """One path that an expression reads. The first step is the variable's name.

    `offsets` has the position of each step in the expression's text, for error messages.
    """

    steps: tuple[Step, ...]
    offsets: tuple[int, ...]
    # The path as CEL, such as `facts.order.status`. None if it goes through a loop or a computed key.
    text: str | None
    # False if only its presence or its members' names matter.
    whole: bool = True
    # Its members are counted or looped over.
    counted: bool = False
    # Its presence is tested, as by `has()`.
    tested: bool = False
    # How many lists `map` and `filter` have put around it.
    collected: int = 0
    # It is reached through `.?`, after which a missing field is no error: `a.?b.c` tests for both b and c.
    optional: bool = False

    def then(self, key: str | int | None, offset: int) -> "Read":
        if self.collected:
            return replace(self, collected=self.collected - 1)
        text = None
        if self.text and key is not None:
            bare = isinstance(key, str) and _BARE.fullmatch(key)
            text = self.text + (f".{key}" if bare else f"[{json.dumps(key, ensure_ascii=False)}]")
        step = key if isinstance(key, str) else None
        return Read((*self.steps, step), (*self.offsets, offset), text, optional=self.optional)

    def touches(self, location: Location) -> bool:
        on_the_way = all(step in (None, other) for step, other in zip(self.steps, location, strict=False))
        return on_the_way and (self.whole or len(location) <= len(self.steps))


_Bound = dict[str, Read | None]


class Reads:
    def __init__(self, tree: SyntaxNode) -> None:
        self.all: list[Read] = []
        # The strings that the `tool` of a call is compared with, or that `returned_by` is given.
        self.tool_names: list[tuple[str, int]] = []
        self.calls_typed = self.calls_returned_by = False
        self._use(tree, {})
        # `returned_by` looks at the results itself, so the runtime need not be given them.
        self.by_runtime = tuple(self.all)
        if self.calls_returned_by:
            self.all.append(Read(("calls", None, "result"), (0, 0, 0), None))

    def _use(self, node: SyntaxNode, bound: _Bound) -> Read | None:
        return self._note(self._follow(node, bound), whole=True)

    def _note(self, read: Read | None, whole: bool, counted: bool = False, tested: bool = False) -> Read | None:
        if read:
            # To count the list that `filter` made is not to count the fields of its items.
            self.all.append(replace(read, whole=whole, counted=counted and not read.collected, tested=tested))
        return read

    def _follow(self, node: SyntaxNode, bound: _Bound) -> Read | None:
        """The path that `node` evaluates to, if it is one. Anything else that it reads on the way is added to `all`."""
        match node:
            case Identifier(name, offset):
                if name in bound:
                    return bound[name]
                name = name.removeprefix(".")
                return Read((name,), (offset,), name) if name in VARIABLES else None
            case Select(of, key, tested, optional):
                outer = self._follow(of, bound)
                self._use(key, bound)
                written = (key.value, key.offset) if isinstance(key, Constant) else (None, 0)
                read = outer.then(*written) if outer else None
                if read and optional:
                    read = replace(read, optional=True)
                if tested or (read and read.optional):
                    self._note(read, whole=False, tested=True)
                return None if tested else read
            case Bind(variable, value, result):
                read = self._follow(value, bound)
                self._note(read and replace(read, text=None), whole=False)
                return self._follow(result, {**bound, variable: read})
            case FunctionCall("typed", (value,)):
                self._use(value, bound)
                self.calls_typed = True
                self.all.append(Read(("said",), (0,), None))
            case FunctionCall("returned_by", (value, tool)):
                self._use(value, bound)
                self._use(tool, bound)
                self.calls_returned_by = True
                self.tool_names += _strings((tool,))
            case FunctionCall("value", (operand,)):
                return self._follow(operand, bound)
            case FunctionCall("hasValue", (operand,)):
                self._note(self._follow(operand, bound), whole=False)
            case FunctionCall("first" | "last", (operand,)):
                items = self._note(self._follow(operand, bound), whole=False, counted=True)
                return replace(items.then(None, 0), optional=True) if items else None
            case FunctionCall("slice" | "@sortByAssociatedKeys", (operand, *others)):
                items = self._note(self._follow(operand, bound), whole=False, counted=True)
                for other in others:
                    self._use(other, bound)
                return replace(items, text=None) if items else None
            case Loop():
                return self._follow_loop(node, bound)
            case FunctionCall("size", (operand,)):
                self._note(self._follow(operand, bound), whole=False, counted=True)
            case FunctionCall("_==_" | "_!=_", (operand, ListOrMap(())) | (ListOrMap(()), operand)) if (
                self._is_collected(operand, bound)
            ):
                self._note(self._follow(operand, bound), whole=False, counted=True)
            case FunctionCall("@in", (Constant(str(name), offset), operand)) if self._is_record(operand, bound):
                record = self._follow(operand, bound)
                self._note(record and record.then(name, offset), whole=False, tested=True)
            case FunctionCall(function, operands):
                reads = [self._use(operand, bound) for operand in operands]
                if function in ("_==_", "_!=_", "@in") and any(r and r.steps == ("calls", None, "tool") for r in reads):
                    self.tool_names += _strings(operands)
            case ListOrMap(members):
                for member in members:
                    self._use(member, bound)
        return None

    def _follow_loop(self, loop: Loop, bound: _Bound) -> Read | None:
        if isinstance(loop.over, ListOrMap) and len(loop.over.members) == 1:
            # `[value].all(name, …)` gives a value a name.
            item = self._note(self._follow(loop.over.members[0], bound), whole=False)
        else:
            over = self._note(self._follow(loop.over, bound), whole=False, counted=True)
            item = over.then(None, 0) if over else None
        bound = {**bound, loop.variable: item and replace(item, text=None)}
        if loop.test:
            self._use(loop.test, bound)
        each = self._note(self._follow(loop.yields, bound), whole=False) if loop.yields else None
        return replace(each, text=None, collected=each.collected + 1) if each else None

    @staticmethod
    def _is_collected(node: SyntaxNode, bound: _Bound) -> bool:
        """Whether it is a list that `map` or `filter` made, or a name for one."""
        named = bound.get(node.name) if isinstance(node, Identifier) else None
        return isinstance(node, Loop) or bool(named and named.collected)

    @staticmethod
    def _is_record(node: SyntaxNode, bound: _Bound) -> bool:
        return isinstance(node, Identifier) and node.name in ("args", "context", "facts") and node.name not in bound


def _strings(nodes: tuple[SyntaxNode, ...]) -> list[tuple[str, int]]:
    flat = [one for node in nodes for one in (node.members if isinstance(node, ListOrMap) else (node,))]
    return [(node.value, node.offset) for node in flat if isinstance(node, Constant) and isinstance(node.value, str)]
