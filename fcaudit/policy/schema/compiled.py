"""Compiles a schema document, resolving every reference inside it, and validates values against it."""

import re
from functools import cached_property, partial
from typing import Any, NoReturn

import jsonschema_rs
from jsonschema_rs import Draft4, Draft6, Draft7, Draft201909, Draft202012

from fcaudit.policy.jsontext import Location, printable
from fcaudit.policy.problems import Problem
from fcaudit.policy.schema import declared, evidence
from fcaudit.policy.schema.conversion import spell_out_nullable
from fcaudit.policy.schema.document import BASE, LISTS, MAPS, REFERENCES, SINGLE, copy_tree, fragment_of, join, steps_of
from fcaudit.policy.schema.explaining import explain
from fcaudit.policy.schema.formats import FORMATS
from fcaudit.policy.schema.node import NODES_BY_ID, OWN_KEYWORD, Node, OwnChecks, applicable
from fcaudit.policy.schema.patterns import LINEAR, PatternBudget, compile_pattern

_OPEN_OR_CLOSED = ("additionalProperties", "unevaluatedProperties")


class Schema:
    """A compiled schema. Raises `SchemaError` if the document cannot be enforced.

    Give it only values that have passed `find_unsafe_values`.
    """

    def __init__(self, document: Any) -> None:
        self._document = document
        self._root: Node | None = None
        try:
            self.types = self.root.types
            self._mentioned = declared.mentioned(self.root.possible)
        except SchemaError:
            raise
        except RecursionError:
            raise SchemaError("its references are chained too deeply") from None
        except (ValueError, TypeError, jsonschema_rs.ReferencingError) as error:
            raise SchemaError(printable(str(error).partition("\n")[0], 300)) from None

    @property
    def root(self) -> Node:
        root = self._root = self._root or Graph(self._document).root
        return root

    def compact(self) -> None:
        """Drop the compiled form, which takes fifty times the memory of the text. It is made again if it is needed."""
        self._root = None

    def matches(self, value: Any) -> bool | None:
        """Whether the value is valid. None if a `pattern` could not be checked within its time and length limits."""
        with PatternBudget() as budget:
            valid = self.root.accepts(value)
        return None if budget.undecided else valid

    def describes(self, value: Any) -> bool:
        """Whether the value is valid and the schema really says something about it. See `evidence.py`."""
        try:
            with PatternBudget() as budget:
                is_described = self.root.accepts(value) and evidence.describes(self.root, value)
        except RecursionError:
            return False
        return is_described and not budget.undecided

    def problems(self, value: Any) -> list[Problem]:
        with PatternBudget() as budget:
            valid = self.root.accepts(value)
        if not valid:
            with PatternBudget():
                return explain([self.root], value)
        expected = "text short and simple enough to be checked against its pattern"
        return [Problem("bad_format", "$", expected, text) for text in budget.undecided[:1]]

    def undeclared(self, value: dict[str, Any]) -> list[str]:
        """The top-level fields that the schema does not mention."""
        if self._mentioned.issuperset(value):
            return []
        patterned = [node for node in self.root.possible if node.patterned]
        return [name for name in value if name not in self._mentioned and not any(n.named(name) for n in patterned)]

    def extra_field_schemas(self) -> tuple[list[Node], bool]:
        """The subschemas that may judge an unmentioned top-level field, and whether one does in every call."""

        def among(nodes: list[Node]) -> list[Node]:
            return [node.single[keyword] for node in nodes for keyword in _OPEN_OR_CLOSED if keyword in node.single]

        choices = (branches for node in self.root.certain for branches in node.choices)
        in_every_branch = any(all(among(branch.certain) for branch in branches) for branches in choices)
        return among(self.root.possible), bool(among(self.root.certain)) or in_every_branch

    def rules_on_extra_fields(self, value: dict[str, Any]) -> bool:
        """Whether the schema itself says what becomes of top-level fields that it does not mention."""
        with PatternBudget():
            nodes = applicable([self.root], value)
        return any(keyword in node.single for node in nodes for keyword in _OPEN_OR_CLOSED)


_DRAFTS = {
    "http://json-schema.org/draft-04/schema": Draft4,
    "http://json-schema.org/draft-06/schema": Draft6,
    "http://json-schema.org/draft-07/schema": Draft7,
    "https://json-schema.org/draft/2019-09/schema": Draft201909,
    "https://json-schema.org/draft/2020-12/schema": Draft202012,
}
_SCHEME = re.compile("^https?://|#$")
_SPELLINGS = {_SCHEME.sub("", uri): uri for uri in _DRAFTS}
_SPELLINGS["json-schema.org/schema"] = _SPELLINGS["json-schema.org/draft/2020-12/schema"]
_JSON_MEDIA_TYPE = re.compile(r"application/(?:[\w.-]+\+)?json\s*(?:;.*)?", re.IGNORECASE)
_OWN = {"pattern": str, "format": str, "uniqueItems": bool, "contentMediaType": str, "contentEncoding": str}


class SchemaError(ValueError):
    """The schema cannot be enforced. The message says where and why."""


def _refuse(location: Location, message: str) -> NoReturn:
    place = printable("/".join(map(str, location)), 200)
    raise SchemaError(f"at {place}: {printable(message, 300)}" if place else printable(message, 300))


def _never_fetch(uri: str) -> NoReturn:
    raise SchemaError("remote references are never fetched")


class Graph:
    """Builds a `Node` for each subschema.

    The library validates a copy of the document. In that copy `pattern`, `format`, `uniqueItems` and `contentMediaType`
    are replaced by one custom keyword, which calls `Node.passes_own_checks`.
    """

    def __init__(self, schema: Any) -> None:
        self.document = copy_tree(spell_out_nullable(schema))
        self.nodes: dict[Location, Node] = {}
        self._resources: dict[str, Location] = {BASE: ()}
        self._anchors: dict[tuple[str, str], Location] = {}
        self._references: list[tuple[Node, Location, str, str]] = []
        self.root = self._read(self.document, (), BASE, Draft202012)
        for node, location, base, reference in self._references:  # grows, as a target may hold more
            node.always.append(self._resolve(location, base, reference))
        self._address = [address for address, location in self._resources.items() if not location][-1]
        if self._address != BASE:
            self.document["id" if self.root.draft == Draft4 else "$id"] = self._address
        try:
            self.root.accepts = self._validator(self.document).is_valid
            for location, node in self.nodes.items():
                node.types = node.types  # worked out now, before threads share the node
                if location[-1:] == ("contentSchema",):
                    node.accepts = node.compile().is_valid
        except jsonschema_rs.ValidationError as error:
            _refuse(tuple(error.instance_path), error.message)

    @cached_property
    def _registry(self) -> jsonschema_rs.Registry:
        return jsonschema_rs.Registry([(self._address, self.document)], draft=self.root.draft, retriever=_never_fetch)

    def _validator(self, schema: Any, **options: Any) -> jsonschema_rs.Validator:
        keywords: Any = {OWN_KEYWORD: OwnChecks}
        options = options or {"base_uri": BASE}
        return jsonschema_rs.validator_for(
            schema, offline=True, validate_formats=False, pattern_options=LINEAR, keywords=keywords, **options
        )

    def _compile(self, location: Location) -> jsonschema_rs.Validator:
        return self._validator({"$ref": self._address + fragment_of(location)}, registry=self._registry)

    def _read(self, schema: Any, location: Location, base: str, draft: int) -> Node:
        if location in self.nodes:
            return self.nodes[location]
        if not isinstance(schema, dict | bool):
            _refuse(location, "a schema must be an object, true or false")
        node = self.nodes[location] = Node({}, draft, partial(self._compile, location), never=schema is False)
        if isinstance(schema, bool):
            return node
        node.draft = draft = _draft(schema, location, draft)
        # Before 2019, whatever stands beside `$ref` is ignored.
        only_reference = "$ref" in schema and draft in (Draft4, Draft6, Draft7)
        if not only_reference:
            base = self._identify(schema, location, base, draft)
        parts = self._read_parts(schema, location, base, draft)
        for keyword in REFERENCES:
            if isinstance(schema.get(keyword), str):
                self._references.append((node, (*location, keyword), base, schema[keyword]))
        schema.pop(OWN_KEYWORD, None)
        if not only_reference:
            node.keywords = schema
            if not _OWN.keys().isdisjoint(schema):
                _take_own_keywords(node, location)
            if parts or "dependentRequired" in schema:
                _link(node, parts, location)
        return node

    def _identify(self, schema: dict[str, Any], location: Location, base: str, draft: int) -> str:
        identifier = schema.get("id" if draft == Draft4 else "$id")
        anchors = [schema.get("$anchor"), schema.get("$dynamicAnchor")]
        if isinstance(identifier, str):
            base, fragment = join(base, identifier)
            self._resources.setdefault(base, location)
            anchors.append(fragment)
        for anchor in anchors:
            if anchor and isinstance(anchor, str):
                self._anchors[base, anchor] = location
        return base

    def _read_parts(self, schema: dict[str, Any], location: Location, base: str, draft: int) -> dict[str, Any]:
        def read(part: Any, *steps: str | int) -> Node:
            return self._read(part, (*location, *steps), base, draft)

        parts: dict[str, Any] = {}
        for keyword, value in schema.items():
            if keyword in LISTS and isinstance(value, list):
                parts[keyword] = [read(part, keyword, index) for index, part in enumerate(value)]
            elif keyword in MAPS and isinstance(value, dict):
                parts[keyword] = {
                    name: read(part, keyword, name)
                    for name, part in value.items()
                    if not (keyword == "dependencies" and isinstance(part, list))
                }
            elif keyword in SINGLE:
                parts[keyword] = read(value, keyword)
        return parts

    def _resolve(self, source: Location, base: str, reference: str) -> Node:
        address, fragment = join(base, reference)
        if address not in self._resources:
            _refuse(source, f"'{reference}' is outside this schema, and remote references are never fetched")
        try:
            if fragment and not fragment.startswith("/"):
                return self.nodes[self._anchors[address, fragment]]
            resource = self._resources[address]
            target, location = self.document, []
            for step in (*resource, *steps_of(fragment)):
                location.append(int(step) if isinstance(target, list) else step)
                target = target[location[-1]]
        except (LookupError, TypeError, ValueError):
            _refuse(source, f"'{reference}' points to nothing")
        return self._read(target, tuple(location), address, self.nodes[resource].draft)


def _draft(schema: dict[str, Any], location: Location, inherited: int) -> int:
    if "$schema" not in schema:
        return inherited
    uri = _SPELLINGS.get(_SCHEME.sub("", str(schema["$schema"])))
    if uri is None:
        _refuse((*location, "$schema"), "it must name draft 4, 6, 7, 2019-09 or 2020-12")
    schema["$schema"] = uri
    return _DRAFTS[uri]


def _take_own_keywords(node: Node, location: Location) -> None:
    own = {keyword: node.keywords.pop(keyword) for keyword in _OWN if keyword in node.keywords}
    for keyword, value in own.items():
        if not isinstance(value, _OWN[keyword]):
            _refuse((*location, keyword), "it must be true or false" if _OWN[keyword] is bool else "it must be text")
    try:
        node.pattern = compile_pattern(own["pattern"]) if "pattern" in own else None
    except ValueError:
        _refuse((*location, "pattern"), f"'{own['pattern']}' is not a regular expression, or is too large")
    node.format = own["format"] if own.get("format") in FORMATS else None
    node.unique = own.get("uniqueItems", False)
    # Encoded content, such as base64, is not JSON text as it stands.
    node.holds_json = bool(_JSON_MEDIA_TYPE.fullmatch(own.get("contentMediaType", ""))) and "contentEncoding" not in own
    if node.pattern or node.format or node.unique or node.holds_json:
        NODES_BY_ID[id(node)] = node
        node.keywords[OWN_KEYWORD] = id(node)


def _link(node: Node, parts: dict[str, Any], location: Location) -> None:
    node.always += parts.get("allOf", [])
    node.choices = [parts[keyword] for keyword in ("anyOf", "oneOf") if keyword in parts]
    node.properties = parts.get("properties", {})
    node.dependents = parts.get("dependencies", {}) | parts.get("dependentSchemas", {})
    node.single = {keyword: part for keyword, part in parts.items() if isinstance(part, Node)}
    node.prefix = parts.get("prefixItems", []) if node.draft == Draft202012 else []
    if isinstance(parts.get("items"), list):
        node.prefix = parts["items"]
        if "additionalItems" in parts:
            node.single["items"] = parts["additionalItems"]
    for keyword in ("dependencies", "dependentRequired"):
        if isinstance(node.keywords.get(keyword), dict):
            node.needs |= {name: names for name, names in node.keywords[keyword].items() if isinstance(names, list)}
    for source, part in parts.get("patternProperties", {}).items():
        try:
            node.patterned.append((jsonschema_rs.validator_for({"pattern": source}, pattern_options=LINEAR), part))
        except ValueError:
            _refuse((*location, "patternProperties"), f"'{source}' must be a regular expression with no look-around")
