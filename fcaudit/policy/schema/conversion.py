"""Converts schemas, as generators, OpenAPI and older drafts write them, to standard JSON Schema with the same meaning.

For example, `required: true` on a property moves to its object's `required` list. Only a form with one clear meaning is
converted. Anything else that is malformed is left for the compiler to refuse.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from fcaudit.policy.schema.document import (
    KEYWORDS,
    MAPS,
    REFERENCES,
    SINGLE,
    Pointer,
    Subschema,
    copy_tree,
    find_subschemas,
    is_number,
)

_OLD_DRAFT = re.compile(r"https?://json-schema\.org/(?:draft-0([467])|draft/(2019)-09)/schema#?")
_LATEST = 2020
# A null here is not dropped as unset: `const: null` is a real value, and YAML's `type: null` may mean the type "null".
_NULL_MATTERS = ("const", "default", "type")
_BOUNDS = (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum"))
# `$recursiveRef` means more than `$ref` only where one resource in the document extends another.
_SUCCESSORS = {"definitions": "$defs", "$recursiveRef": "$ref"}
_ANCHOR = re.compile(r"#[A-Za-z_][-A-Za-z0-9._]*")
# What has a use beside `$ref` in a draft that ignores the keywords there.
_KEPT_BESIDE_REFERENCE = ("$ref", "$defs", "definitions", "title", "description", "default", "examples", "deprecated")


@dataclass(frozen=True)
class Converted:
    schema: Any
    # One for each change: where it is, and what was done.
    notes: list[str]
    subschemas: list[Subschema]


def convert(document: Any, *, to_latest: bool = False) -> Converted:
    """Leaves `document` unchanged. The result is in the draft that `$schema` names, so a valid schema stays as it is.

    With `to_latest` it is in 2020-12, and names no older draft.
    """
    copy = copy_tree(document)
    parts, pointers = find_subschemas(copy)
    conversions = [_Conversion(part, to_latest) for part in parts if not part.is_data]
    notes = [one.part.remark(note) for one in conversions for note in one.run()]
    moved = {id(one.schema): one.moved for one in conversions}
    for pointer in pointers:
        if pointer.keyword in pointer.holder:
            pointer.redirect([moved.get(id(parent), {}).get(step, step) for parent, step in pointer.steps])
    return Converted(copy, notes, find_subschemas(copy)[0]) if notes else Converted(document, notes, parts)


class _Conversion:
    """Converts one subschema in place. Each step yields a note about what it changed."""

    def __init__(self, part: Subschema, to_latest: bool) -> None:
        self.part, self.schema, self.to_latest = part, part.keywords, to_latest
        named = _OLD_DRAFT.fullmatch(part.draft)
        self.written_in = int(named[1] or named[2]) if named else _LATEST
        self.draft = _LATEST if to_latest else self.written_in
        # The new names of keywords, for the references that lead through them.
        self.moved: dict[str, str] = {}

    def run(self) -> Iterator[str]:
        yield from self._unset_values()
        yield from self._empty_objects()
        yield from self._required_flags()
        yield from self._repeats()
        if self.draft != self.written_in:
            yield from self._leave_old_draft()
        if self.to_latest:
            yield from self._retired_keywords()
            yield from self._dependencies()
        for bound, exclusive in _BOUNDS:
            if exclusive in self.schema:
                yield from self._exclusive_bound(bound, exclusive)
        if self.draft == _LATEST:
            yield from self._tuple()
            yield from self._fragment_id()
        if self.draft != 4 and not isinstance(self.schema.get("examples", []), list):
            self._move("examples", "x-examples")
            yield "`examples` is not a list, so it became `x-examples`"

    def _move(self, keyword: str, new: str) -> None:
        self.schema[new] = self.schema.pop(keyword)
        self.moved[keyword] = new

    def _unset_values(self) -> Iterator[str]:
        """Go, Java and pydantic write out a field that was never set."""
        empty: dict[str, Any] = {"type": "", "$schema": "", "allOf": [], "prefixItems": [], "required": {}}
        if self.draft == 4:
            empty["required"] = []
        for keyword, value in list(self.schema.items()):
            if value is None and keyword in KEYWORDS and keyword not in _NULL_MATTERS:
                del self.schema[keyword]
                yield f"`{keyword}: null` was left out"
            elif keyword in empty and value == empty[keyword]:
                del self.schema[keyword]
                yield f"an empty `{keyword}` was left out"

    def _empty_objects(self) -> Iterator[str]:
        """PHP writes an empty object as `[]`."""
        for keyword, value in list(self.schema.items()):
            if not isinstance(value, list | dict):
                continue
            if value == [] and keyword == "items" and "additionalItems" in self.schema:
                self._move("additionalItems", "items")
                self.schema["items"] = self.schema["items"] if self.schema["items"] != [] else {}
                yield "`items` lists nothing, so `additionalItems` took its place"
            elif self.schema.get(keyword) == [] and keyword in (*SINGLE, *MAPS, "dependentRequired"):
                self.schema[keyword] = {}
                yield f"`{keyword}: []` became `{{}}`"
            # Under `dependencies`, a list is one of names.
            elif keyword in MAPS and keyword != "dependencies" and isinstance(value, dict) and [] in value.values():
                value.update({name: {} for name, inner in value.items() if inner == []})
                yield f"each `[]` in `{keyword}` became `{{}}`"

    def _required_flags(self) -> Iterator[str]:
        """Draft 3 and OpenAPI put `required: true` on the property. Move it to the parent's `required` list."""
        always_there = self.part.location[-1:] in ((), ("items",))
        if (flag := self.schema.get("required")) is False or (flag is True and always_there):
            del self.schema["required"]
            yield f"`required: {str(flag).lower()}` says nothing here, and was left out"
        properties, listed = self.schema.get("properties"), self.schema.get("required", [])
        if not isinstance(properties, dict) or not isinstance(listed, list):
            return
        marked = [
            name for name, inner in properties.items() if isinstance(inner, dict) and inner.get("required") is True
        ]
        if marked:
            for name in marked:
                del properties[name]["required"]
            known = {name for name in listed if isinstance(name, str)}
            self.schema["required"] = listed + [name for name in marked if name not in known]
            yield "each property with `required: true` was put in the list `required`"

    def _repeats(self) -> Iterator[str]:
        """A merged `allOf` repeats names, and YAML reads the type null as a value."""
        if isinstance(types := self.schema.get("type"), list) and None in types:
            self.schema["type"] = ["null" if name is None else name for name in types]
            yield 'null in `type` became "null"'
        for keyword in ("required", "type"):
            names = self.schema.get(keyword)
            if (
                isinstance(names, list)
                and all(isinstance(name, str) for name in names)
                and len(set(names)) < len(names)
            ):
                self.schema[keyword] = list(dict.fromkeys(names))
                yield f"repeats in `{keyword}` were left out"

    def _exclusive_bound(self, bound: str, exclusive: str) -> Iterator[str]:
        given, has_bound = self.schema[exclusive], is_number(self.schema.get(bound))
        if given is False and (self.draft != 4 or not has_bound):
            del self.schema[exclusive]
            yield f"`{exclusive}: false` was left out"
        elif given is True and self.draft != 4 and has_bound:
            self._move(bound, exclusive)
            yield f"`{bound}` with `{exclusive}: true` became `{exclusive}: {self.schema[exclusive]}`"
        elif is_number(given) and self.draft == 4 and bound not in self.schema:
            self.schema |= {bound: given, exclusive: True}
            yield f"`{exclusive}: {given}` became draft 4's `{bound}` with `{exclusive}: true`"

    def _tuple(self) -> Iterator[str]:
        if isinstance(self.schema.get("items"), list) and "prefixItems" not in self.schema:
            self._move("items", "prefixItems")
            yield "the list `items` became `prefixItems`"
            if "additionalItems" in self.schema:
                self._move("additionalItems", "items")
                yield "`additionalItems` became `items`"

    def _fragment_id(self) -> Iterator[str]:
        identifier = self.schema.get("$id")
        if isinstance(identifier, str) and identifier.startswith("#/"):
            del self.schema["$id"]
            yield "an `$id` that is only a path was left out"
        elif isinstance(identifier, str) and _ANCHOR.fullmatch(identifier) and "$anchor" not in self.schema:
            self.schema["$anchor"] = self.schema.pop("$id")[1:]
            yield "an `$id` that is only a name became `$anchor`"

    def _leave_old_draft(self) -> Iterator[str]:
        if self.schema.pop("$schema", None):
            yield "`$schema` was left out"
        if self.written_in == 4 and isinstance(self.schema.get("id"), str):
            self._move("id", "$id")
            yield "`id` became `$id`"
        ignored = {"prefixItems"}
        if self.written_in <= 7 and "$ref" in self.schema:
            ignored = set(KEYWORDS).difference(_KEPT_BESIDE_REFERENCE)
        for keyword in sorted(ignored.intersection(self.schema)):
            # A reference may still point into it.
            self._move(keyword, f"x-{keyword}")
            yield f"`{keyword}` has no effect in its draft, so it became `x-{keyword}`"

    def _retired_keywords(self) -> Iterator[str]:
        for old, new in _SUCCESSORS.items():
            if old in self.schema and new not in self.schema:
                self._move(old, new)
                yield f"`{old}` became `{new}`"
        if isinstance(self.schema.get("$recursiveAnchor"), bool):
            del self.schema["$recursiveAnchor"]
            yield "`$recursiveAnchor` was left out"

    def _dependencies(self) -> Iterator[str]:
        given = self.schema.get("dependencies")
        if not isinstance(given, dict) or self.schema.keys() & {"dependentRequired", "dependentSchemas"}:
            return
        del self.schema["dependencies"]
        self.moved["dependencies"] = "dependentSchemas"
        for name, needed in given.items():
            keyword = "dependentRequired" if isinstance(needed, list) else "dependentSchemas"
            self.schema.setdefault(keyword, {})[name] = needed
        yield "`dependencies` became `dependentRequired` and `dependentSchemas`"


Keywords = dict[str, Any]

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


def spell_out_nullable(document: Any, *, at_root: bool = True) -> Any:
    """Replace OpenAPI's `nullable: true` with standard keywords, which every validator and model understands.

    With `at_root=False`, the top level is not made nullable, because a provider wants a plain object there.
    """
    if "nullable" not in repr(document):
        return document
    document = copy_tree(document)
    parts, pointers = find_subschemas(document)
    subschemas = [part.keywords for part in parts]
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


def _is_nullable(schema: Keywords) -> bool:
    # Nothing may stand beside a `$ref` in OpenAPI 3.0, so some generators give `nullable` a branch of its own.
    beside = any(branch.keys() <= {*_MARKS, *_ANNOTATIONS} for branch in _marked_branches(schema, "allOf"))
    # Null would match each of these, and so fail a `oneOf` whose author plainly allows it.
    twice = len(_marked_branches(schema, "oneOf")) > 1 and "type" not in schema
    return _is_marked(schema) or beside or twice


def _is_marked(schema: Any) -> bool:
    return isinstance(schema, dict) and any(schema.get(keyword) is True for keyword in _MARKS)


def _marked_branches(schema: Keywords, keyword: str) -> list[Keywords]:
    branches = schema.get(keyword)
    return list(filter(_is_marked, branches)) if isinstance(branches, list) else []


def _add_null(schema: Keywords) -> None:
    if isinstance(kind := schema.get("type"), str) and kind != "null":
        schema["type"] = [kind]
    for keyword, null in (("type", "null"), ("enum", None), ("anyOf", {"type": "null"})):
        if isinstance(schema.get(keyword), list) and null not in schema[keyword]:
            schema[keyword] = [*schema[keyword], null]


def _add_null_branch(schema: Keywords) -> None:
    branch = {keyword: schema.pop(keyword) for keyword in list(schema) if keyword not in _OUTER}
    schema["anyOf"] = [branch, {"type": "null"}]


def _redirect(pointer: Pointer, branched: set[int]) -> None:
    """A path that leads through a schema must follow its keywords into their new branch."""
    path: list[str] = []
    for parent, step in pointer.steps:
        path += ["anyOf", "0", step] if id(parent) in branched and step not in _OUTER else [step]
    pointer.redirect(path)
