"""Walks a schema document: which keywords hold subschemas, and where each `$ref` leads."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urldefrag, urljoin

from fcaudit.policy.jsontext import Location, printable

BASE = "https://schema.invalid/root"
REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
# The keywords that hold one subschema, a list of them, and several by name.
SINGLE = (
    *("additionalProperties", "unevaluatedProperties", "propertyNames", "items", "additionalItems"),
    *("unevaluatedItems", "contains", "not", "if", "then", "else", "contentSchema"),
)
LISTS = ("allOf", "anyOf", "oneOf", "prefixItems", "items")
MAPS = ("properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions")
# Every keyword of drafts 4 to 2020-12.
KEYWORDS = frozenset(
    (
        *(*REFERENCES, *SINGLE, *LISTS, *MAPS),
        *("$schema", "$id", "$anchor", "$dynamicAnchor", "$recursiveAnchor", "$vocabulary", "$comment"),
        *("type", "enum", "const", "multipleOf", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
        *("minLength", "maxLength", "pattern", "format", "contentEncoding", "contentMediaType"),
        *("minItems", "maxItems", "uniqueItems", "minContains", "maxContains"),
        *("minProperties", "maxProperties", "required", "dependentRequired"),
        *("title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"),
    )
)


def join(base: str, reference: str) -> tuple[str, str]:
    """The address and the fragment that a reference names."""
    if reference.startswith("#"):  # `urljoin` would drop a `urn:` base
        return base, unquote(reference[1:])
    address, fragment = urldefrag(urljoin(base, reference))
    return address, unquote(fragment)


def steps_of(pointer: str) -> list[str]:
    return [step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:]]


def fragment_of(steps: Iterable[str | int]) -> str:
    return "#" + quote("".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in steps), safe="/$")


_DATA = ("const", "enum", "default", "example", "examples")


class Subschema(NamedTuple):
    """One subschema. `draft` is the nearest `$schema`, or empty."""

    keywords: dict[str, Any]
    location: Location = ()
    draft: str = ""
    # It lies in a value such as a `default`, and is a schema only because a reference points there.
    is_data: bool = False

    def remark(self, text: str) -> str:
        return f"at {printable('/'.join(map(str, self.location)), 200)}: {text}" if self.location else text


@dataclass(frozen=True)
class Pointer:
    """A reference such as `#/$defs/order`. Each step is kept with the object or array that it is taken from."""

    holder: dict[str, Any]
    keyword: str
    steps: list[tuple[Any, str]]

    def redirect(self, path: list[str]) -> None:
        if path != [step for _, step in self.steps]:
            address, _, _ = self.holder[self.keyword].partition("#")
            self.holder[self.keyword] = address + fragment_of(path)


def copy_tree(value: Any) -> Any:
    """A deep copy in which no object occurs twice, as one can after a YAML alias. So each can be edited alone."""
    if isinstance(value, dict):
        return {key: copy_tree(child) for key, child in value.items()}
    return [copy_tree(child) for child in value] if isinstance(value, list) else value


def find_subschemas(document: Any) -> tuple[list[Subschema], list[Pointer]]:
    """Every subschema, and every reference by JSON Pointer.

    Outer subschemas come first. Those that only a reference leads to, as under OpenAPI's `components`, come last.
    """
    root = Subschema(document)
    found: dict[int, Subschema] = {}
    resources = {BASE: root}
    references: list[tuple[dict[str, Any], str, str]] = []

    def visit(start: Subschema, outer_base: str) -> None:
        left = [(start, outer_base)]
        while left:
            part, base = left.pop()
            schema = part.keywords
            if not isinstance(schema, dict) or id(schema) in found:
                continue
            if isinstance(draft := schema.get("$schema"), str):
                part = part._replace(draft=draft)
            found[id(schema)] = part
            if isinstance(identifier := schema.get("$id", schema.get("id")), str):
                with suppress(ValueError):
                    base, _ = join(base, identifier)
                resources.setdefault(base, part)
            for keyword in REFERENCES:
                if isinstance(schema.get(keyword), str):
                    references.append((schema, keyword, base))
            for steps, inner in reversed(list(_inner(schema))):
                left.append((Subschema(inner, (*part.location, *steps), part.draft, part.is_data), base))

    visit(root, BASE)
    pointers = []
    for holder, keyword, base in references:  # grows, as a target may hold more
        with suppress(LookupError, TypeError, ValueError):
            address, fragment = join(base, holder[keyword])
            resource = found[id(resources[address].keywords)]
            target: Any = resource.keywords
            steps = []
            for step in steps_of(fragment):
                steps.append((target, step))
                target = target[int(step) if isinstance(target, list) else step]
            pointers.append(Pointer(holder, keyword, steps))
            is_data = any(step in _DATA and id(parent) in found for parent, step in steps)
            visit(Subschema(target, (*resource.location, *steps_of(fragment)), resource.draft, is_data), address)
    return list(found.values()), pointers


def _inner(schema: dict[str, Any]) -> Iterator[tuple[Location, Any]]:
    for keyword, value in schema.items():
        if keyword in LISTS and isinstance(value, list):
            yield from (((keyword, index), inner) for index, inner in enumerate(value))
        elif keyword in MAPS and isinstance(value, dict):
            yield from (((keyword, name), inner) for name, inner in value.items())
        elif keyword in SINGLE:
            yield (keyword,), value


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
