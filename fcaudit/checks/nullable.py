"""OpenAPI's `nullable`, spelled out as JSON Schema."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from fcaudit.checks.layout import BASE, LISTS, MAPS, REFERENCES, SINGLE, fragment_of, join, steps_of

Subschema = dict[str, Any]

_MARKS = ("nullable", "x-nullable")  # The second is Swagger 2's.
_ANNOTATIONS = ("title", "description", "default", "deprecated", "example", "examples")
# These can refuse null in a way that no added type or option undoes.
_CLOSED = (*REFERENCES, "const", "allOf", "oneOf", "not", "if")
# These say nothing of the value, so they stay where they are when the rest becomes a branch.
_OUTER = (
    *_ANNOTATIONS,
    "$schema",
    "$id",
    "id",
    "$anchor",
    "$dynamicAnchor",
    "$recursiveAnchor",
    "$defs",
    "definitions",
)


@dataclass(frozen=True)
class _Pointer:
    """A reference by path. Each step is kept with the object or array that it is taken from."""

    holder: Subschema
    keyword: str
    steps: list[tuple[Any, str]]


def spell_out_nullable(document: Any, *, at_root: bool = True) -> Any:
    """An equal schema that any validator or model reads rightly. What is malformed is left for others to refuse.

    Without `at_root`, the top keeps its shape: a provider wants a plain object there.
    """
    if "nullable" not in repr(document):
        return document
    document = _unshared(document)
    subschemas, pointers = _survey(document)
    nullable = [schema for schema in subschemas if _is_nullable(schema) and (at_root or schema is not document)]
    for schema in subschemas:
        for keyword in _MARKS:
            if isinstance(schema.get(keyword), bool):
                del schema[keyword]
    branched = {id(schema) for schema in nullable if not schema.keys().isdisjoint(_CLOSED)}
    for pointer in pointers:
        _redirect(pointer, branched)
    for schema in nullable:
        (_add_null_branch if id(schema) in branched else _add_null)(schema)
    return document


def _unshared(value: Any) -> Any:
    """A copy in which no part stands in two places, as one may in Python or YAML."""
    if isinstance(value, dict):
        return {key: _unshared(child) for key, child in value.items()}
    return [_unshared(child) for child in value] if isinstance(value, list) else value


def _survey(document: Any) -> tuple[list[Subschema], list[_Pointer]]:
    """Every subschema, with those that only a reference leads to, as under `components`. Never a `default` or such."""
    found: dict[int, Subschema] = {}
    resources = {BASE: document}
    references: list[tuple[Subschema, str, str]] = []

    def visit(schema: Any, base: str) -> None:
        if not isinstance(schema, dict) or id(schema) in found:
            return
        found[id(schema)] = schema
        if isinstance(identifier := schema.get("$id", schema.get("id")), str):
            with suppress(ValueError):
                base, _ = join(base, identifier)
            resources.setdefault(base, schema)
        references.extend((schema, keyword, base) for keyword in REFERENCES if isinstance(schema.get(keyword), str))
        for part in _parts(schema):
            visit(part, base)

    visit(document, BASE)
    pointers = []
    for holder, keyword, base in references:  # grows, as a target may hold more
        with suppress(LookupError, TypeError, ValueError):
            address, fragment = join(base, holder[keyword])
            target, steps = resources[address], []
            for step in steps_of(fragment):
                steps.append((target, step))
                target = target[int(step) if isinstance(target, list) else step]
            pointers.append(_Pointer(holder, keyword, steps))
            visit(target, address)
    return list(found.values()), pointers


def _parts(schema: Subschema) -> Iterator[Any]:
    for keyword, value in schema.items():
        if keyword in LISTS and isinstance(value, list):
            yield from value
        elif keyword in MAPS and isinstance(value, dict):
            yield from value.values()
        elif keyword in SINGLE:
            yield value


def _is_nullable(schema: Subschema) -> bool:
    # Nothing may stand beside a `$ref` in OpenAPI 3.0, so some generators give `nullable` a branch of its own.
    beside = any(branch.keys() <= {*_MARKS, *_ANNOTATIONS} for branch in _marked_branches(schema, "allOf"))
    # Null would match each of these, and so fail a `oneOf` whose author plainly allows it.
    twice = len(_marked_branches(schema, "oneOf")) > 1 and "type" not in schema
    return _is_marked(schema) or beside or twice


def _is_marked(schema: Any) -> bool:
    return isinstance(schema, dict) and any(schema.get(keyword) is True for keyword in _MARKS)


def _marked_branches(schema: Subschema, keyword: str) -> list[Subschema]:
    branches = schema.get(keyword)
    return list(filter(_is_marked, branches)) if isinstance(branches, list) else []


def _add_null(schema: Subschema) -> None:
    if isinstance(kind := schema.get("type"), str) and kind != "null":
        schema["type"] = [kind]
    for keyword, null in (("type", "null"), ("enum", None), ("anyOf", {"type": "null"})):
        if isinstance(schema.get(keyword), list) and null not in schema[keyword]:
            schema[keyword] = [*schema[keyword], null]


def _add_null_branch(schema: Subschema) -> None:
    branch = {keyword: schema.pop(keyword) for keyword in list(schema) if keyword not in _OUTER}
    schema["anyOf"] = [branch, {"type": "null"}]


def _redirect(pointer: _Pointer, branched: set[int]) -> None:
    """A path that leads through a schema must follow its keywords into their new branch."""
    path: list[str] = []
    for parent, step in pointer.steps:
        path += ["anyOf", "0", step] if id(parent) in branched and step not in _OUTER else [step]
    if len(path) > len(pointer.steps):
        address, _, _ = pointer.holder[pointer.keyword].partition("#")
        pointer.holder[pointer.keyword] = address + fragment_of(path)
