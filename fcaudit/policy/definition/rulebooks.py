"""Compiles a definition's `rules`, `facts`, `confirm` and caps' `sum_of`, and checks the names in them."""

from collections.abc import Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Literal, TypeVar

from pydantic import Field

from fcaudit.policy.definition.fields import MOST_ITEMS, DefinitionError, Fields, Label, SourceText
from fcaudit.policy.definition.values import Cap, ToolDefinition
from fcaudit.policy.jsontext import location_text, printable
from fcaudit.policy.rules import Expression, Fact, Rule, Rulebook, Template
from fcaudit.policy.rules.errors import SourceError, did_you_mean
from fcaudit.policy.rules.reads import Read
from fcaudit.policy.schema import declared
from fcaudit.policy.schema.compiled import Schema
from fcaudit.policy.schema.node import Node

Source = TypeVar("Source", Expression, Template)

_CALL_FIELDS = ("tool", "arguments", "status", "result")

FactName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$", max_length=128)]


class RuleFields(Fields):
    name: Label
    require: SourceText
    message: SourceText
    otherwise: Literal["block", "review", "confirm"] = "block"
    observe: bool = False


class FactFields(Fields):
    tool: Label
    arguments: dict[str, SourceText] = Field({}, max_length=MOST_ITEMS)


def parse_rulebook(
    given_rules: Sequence[RuleFields],
    given_facts: Mapping[str, FactFields],
    question: str | None,
    caps: Sequence[Cap],
    schema: Schema | None,
) -> Rulebook:
    """With no `schema`, an expression may name any argument."""
    rules = tuple(_rule(f"rules[{index}]", rule) for index, rule in enumerate(given_rules))
    for index, rule in enumerate(rules):
        if any(earlier.name == rule.name for earlier in rules[:index]):
            raise DefinitionError(f"rules[{index}].name: another rule is named '{printable(rule.name, 128)}'.")
    facts = {name: _fact(name, fact) for name, fact in given_facts.items()}
    confirm = None if question is None else _compiled("confirm", Template, question)
    amounts = {index: _amount(f"caps[{index}].sum_of", cap.sum_of) for index, cap in enumerate(caps) if cap.sum_of}
    uses: set[str] = set()
    for field, source, start, expression in expressions(
        Rulebook(rules, tuple(facts.values()), confirm, amounts=amounts)
    ):
        uses |= expression.uses
        for read in expression.reads.all:
            if fault := _unknown_name(read, schema, list(facts)):
                raise refusal(field, source, SourceError(str(fault), start + fault.offset))
    return Rulebook(rules, _in_order(facts), confirm, frozenset(uses), amounts)


def refuse_what_cannot_work(book: Rulebook) -> None:
    """Only on save. A stored tool that has such an expression still loads, and its rule gives an error."""
    for index, rule in enumerate(book.rules):
        if rule.require.is_arithmetic:
            raise DefinitionError(f"rules[{index}].require: its value is never a boolean.")
    for field, source, start, expression in expressions(book):
        if fault := expression.fault():
            raise refusal(field, source, SourceError(str(fault), start + fault.offset))


def expressions(book: Rulebook) -> Iterator[tuple[str, str, int, Expression]]:
    """Each expression as (the field's name, the field's text, the offset in that text, the expression)."""
    sources: dict[str, Expression | Template | None] = {}
    for fact in book.facts:
        sources |= {fact_field(fact.name, "arguments", name): value for name, value in fact.arguments.items()}
    for index, rule in enumerate(book.rules):
        sources |= {f"rules[{index}].require": rule.require, f"rules[{index}].message": rule.message}
    sources |= {f"caps[{index}].sum_of": amount for index, amount in book.amounts.items()}
    for field, source in (sources | {"confirm": book.confirm}).items():
        if source:
            within = source.expressions if isinstance(source, Template) else {0: source}
            yield from ((field, source.text, start, expression) for start, expression in within.items())


def fact_field(*steps: str) -> str:
    return location_text(("facts", *steps))[2:]


def refusal(field: str, text: str, error: SourceError) -> DefinitionError:
    return DefinitionError(f"{field}, {error.place_in(text)}: {error}")


def _compiled(field: str, kind: type[Source], text: str) -> Source:
    try:
        return kind(text)
    except SourceError as error:
        raise refusal(field, text, error) from None


def _rule(field: str, given: RuleFields) -> Rule:
    require = _compiled(f"{field}.require", Expression, given.require)
    if not require.may_be_boolean:
        raise DefinitionError(f"{field}.require: its value is never a boolean.")
    message = _compiled(f"{field}.message", Template, given.message)
    return Rule(given.name, require, message, given.otherwise, given.observe)


def _amount(field: str, text: str) -> Expression:
    amount = _compiled(field, Expression, text)
    if others := sorted(amount.uses - {"args", "facts"}):
        raise DefinitionError(f"{field}: it may read only args and facts, not {others[0]}.")
    if not amount.may_be_number:
        raise DefinitionError(f"{field}: its value is never a number. Add up a list with sum().")
    return amount


def _fact(name: str, given: FactFields) -> Fact:
    arguments = {
        argument: _compiled(fact_field(name, "arguments", argument), Expression, text)
        for argument, text in given.arguments.items()
    }
    return Fact(name, given.tool, arguments, frozenset(fact for one in arguments.values() for fact in one.facts))


def _in_order(facts: dict[str, Fact]) -> tuple[Fact, ...]:
    needs = TopologicalSorter({name: sorted(fact.after) for name, fact in facts.items()})
    try:
        return tuple(facts[name] for name in needs.static_order())
    except CycleError as error:
        cycle = error.args[1][::-1]
        raise DefinitionError(f"{fact_field(cycle[0])}: it is in a cycle: {' needs '.join(cycle)}.") from None


def _unknown_name(read: Read, schema: Schema | None, facts: list[str]) -> SourceError | None:
    match read.steps:
        case ("args", *_) if schema:
            return _undeclared_argument(read, schema)
        case ("facts", str(name), *_) if name not in facts:
            return SourceError(f"there is no fact '{printable(name, 80)}'{did_you_mean(name, facts)}", read.offsets[1])
        case ("calls", None, str(name), *_) if name not in _CALL_FIELDS:
            hint = did_you_mean(name, _CALL_FIELDS)
            return SourceError(f"a call has no field '{printable(name, 80)}'{hint}", read.offsets[2])
    return None


def _undeclared_argument(read: Read, schema: Schema) -> SourceError | None:
    nodes = [schema.root]
    for step, offset in zip(read.steps[1:], read.offsets[1:], strict=True):
        if step is not None and not any("object" in node.types for node in nodes):
            return SourceError(f"'{printable(step, 80)}' is read from an argument that is no object.", offset)
        inner = declared.enter(nodes, step)
        if inner is None and step is not None:
            inner = _other_fields(nodes)
            known = declared.mentioned(declared.possible(nodes))
            # An argument that names none of its fields may hold any.
            if not inner and (known or nodes == [schema.root]):
                hint = did_you_mean(step, known)
                return SourceError(f"parameters does not declare '{printable(step, 80)}'{hint}", offset)
        if not inner:
            return None
        nodes = inner
    return None


def _other_fields(nodes: list[Node]) -> list[Node]:
    """The subschemas of an object whose keys are data, such as prices by product."""
    others = (node.single.get("additionalProperties") for node in declared.possible(nodes))
    return [node for node in others if node and node.keywords and not node.never]


class BrokenReference(DefinitionError):
    """`other` is the tool that is missing, or is not as it is needed."""

    def __init__(self, message: str, other: str) -> None:
        super().__init__(message)
        self.other = other


def check_references(tool: ToolDefinition, tools: Mapping[str, ToolDefinition]) -> None:
    """Raises `BrokenReference`. `tools` are all of the app's, by name, as they will stand."""
    for fact in tool.rulebook.facts:
        if fault := _fact_fault(fact, tools):
            raise BrokenReference(fault, fact.tool)
    for field, text, start, expression in expressions(tool.rulebook):
        for name, offset in expression.reads.tool_names:
            if name not in tools:
                error = refusal(field, text, SourceError(_no_such_tool(name, tools), start + offset))
                raise BrokenReference(str(error), name)


def _no_such_tool(name: str, tools: Mapping[str, ToolDefinition]) -> str:
    return f"there is no tool '{printable(name, 128)}'{did_you_mean(name, tools)}"


def _fact_fault(fact: Fact, tools: Mapping[str, ToolDefinition]) -> str | None:
    if fact.tool not in tools:
        return f"{fact_field(fact.name, 'tool')}: {_no_such_tool(fact.tool, tools)}"
    read = tools[fact.tool]
    if unfit := _why_unfit(read):
        return f"{fact_field(fact.name, 'tool')}: '{read.name}' cannot give a fact, as it {unfit}."
    # The app may change an adopted schema at any time, so that one is checked with each call.
    return None if read.adopts else _argument_fault(fact, read)


def policy_mismatch(tool: ToolDefinition, reads: Mapping[str, ToolDefinition]) -> str | None:
    """Why the tool's policy cannot be applied to what the app has declared. `reads` give its facts."""
    if tool.mismatch:
        return tool.mismatch
    for fact in tool.rulebook.facts:
        if (read := reads.get(fact.tool)) is None or not read.adopts:
            continue
        if read.mismatch:
            return f"{fact_field(fact.name, 'tool')}: '{read.name}' cannot be called. {read.mismatch}"
        if fault := _argument_fault(fact, read):
            return fault
    return None


def _argument_fault(fact: Fact, read: ToolDefinition) -> str | None:
    known = declared.mentioned(read.schema.root.possible)
    for name in read.schema.undeclared(dict(fact.arguments)):
        hint = did_you_mean(name, known)
        return f"{fact_field(fact.name, 'arguments', name)}: '{read.name}' declares no such argument{hint}"
    for name in sorted(known.difference(fact.arguments)):
        if declared.requires(read.schema.root, name):
            return f"{fact_field(fact.name, 'arguments')}: '{read.name}' requires '{printable(name, 80)}'."
    return None


def _why_unfit(tool: ToolDefinition) -> str | None:
    """Why a tool cannot give a fact. A fact's read must change nothing, and wait for no person and no other fact."""
    if tool.effect == "undeclared":
        return "has not declared its effect. If it changes nothing, give it `effect: read`"
    if tool.is_write:
        return "is a write"
    if tool.rulebook.facts:
        return "has facts of its own"
    if tool.rulebook.confirm:
        return "asks for confirmation"
    if tool.approval:
        return "asks for approval"
    if any(rule.otherwise != "block" and not rule.observe for rule in tool.rulebook.rules):
        return "has a rule that holds calls"
    return None
