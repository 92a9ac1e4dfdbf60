"""Compares tool definitions: as a diff of lines (`between`), field by field (`edits`), and in a three-way `merge`."""

import difflib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from django.utils.translation import gettext

from fcaudit.core.definitions import defaults_for
from fcaudit.engine import catalog
from fcaudit.policy.definition import ToolDefinition
from fcaudit.policy.jsontext import dumps

_ALWAYS_SHOWN = ("description", "parameters", "effect", "handler")
_TONES = {"+": "good", "-": "bad", "@": "quiet"}


def as_text(definition: dict[str, Any]) -> str:
    """A definition as indented JSON, without the fields that are at their defaults."""
    defaults = defaults_for(definition)
    set_apart = {name: one for name, one in definition.items() if name in _ALWAYS_SHOWN or one != defaults.get(name)}
    return json.dumps(set_apart, indent=2, ensure_ascii=False)


def without_secrets(tool: ToolDefinition) -> dict[str, Any]:
    return {**tool.document, "handler": catalog.without_headers(tool.handler)[0]}


def between(before: ToolDefinition | None, after: ToolDefinition) -> list[tuple[str, str]]:
    """The lines of a unified diff, each with its style: "good" if added, "bad" if removed. No secret is shown."""
    old, new = (as_text(without_secrets(tool)).split("\n") if tool else [] for tool in (before, after))
    lines = list(difflib.unified_diff(old, new, lineterm="", n=4))[2:]
    if before and before.handler.headers and not after.handler.headers:
        lines.append("- " + gettext("(the secret headers were removed)"))
    elif after.handler.headers != (before.handler.headers if before else {}):
        lines.append("+ " + gettext("(the secret headers were changed)"))
    secrets = [tool.handler.oauth.client_secret if tool and tool.handler.oauth else None for tool in (before, after)]
    if secrets[0] != secrets[1]:
        lines.append("+ " + gettext("(the client secret was changed)"))
    return styled(lines)


def styled(lines: list[str]) -> list[tuple[str, str]]:
    return [("⋯" if line.startswith("@") else line, _TONES.get(line[0], "")) for line in lines]


# Stands for a field or an item that one side does not have.
ABSENT: Any = object()

Place = tuple[str, ...]
Items = dict[str, Any]


def _counted(cap: dict[str, Any]) -> str:
    return " per ".join([cap["sum"] or cap.get("sum_of") or "calls", *sorted(cap["per"])])


# How the items of a list are told apart. The first way that gives each item a name of its own is used.
_ITEM_NAMES: dict[str, list[Callable[[Any], str]]] = {
    "rules": [lambda rule: rule["name"]],
    "caps": [_counted, lambda cap: f"{_counted(cap)} in {cap['window_s'] or '∞'} s"],
    "resources": [lambda owned: owned["path"], dumps],
    "grants": [lambda granted: granted["path"], dumps],
    "normalize": [lambda step: step["path"], dumps],
}
# These are never merged field by field: one person's handler URL with another's type is something that neither meant.
_INDIVISIBLE = {("handler",), ("approval", "when")}


@dataclass(frozen=True)
class Edit:
    place: str
    before: Any
    after: Any

    @property
    def is_addition(self) -> bool:
        return self.before is ABSENT

    @property
    def is_removal(self) -> bool:
        return self.after is ABSENT


class Merged(NamedTuple):
    value: Any
    # The places that both changed differently. `value` has mine, so each is shown as an edit from theirs to mine.
    clashes: list[Edit]


def edits(before: Any, after: Any, place: Place = ()) -> Iterator[Edit]:
    if _same(before, after):
        return
    if isinstance(before, dict) and isinstance(after, dict):
        old, new = before, after
    elif not _is_a_set(place) and (named := _by_name(place, before, after)):
        old, new = named
        if _order(old, new) != _order(new, old):
            yield Edit(_text(place), _order(old, new), _order(new, old))
    else:
        yield Edit(_text(place), before, after)
        return
    for name in old | new:
        yield from edits(old.get(name, ABSENT), new.get(name, ABSENT), (*place, name))


def merge(base: Any, mine: Any, theirs: Any, place: Place = ()) -> Merged:
    """Combine two people's edits of `base`. Where both changed the same place, mine wins and is listed in `clashes`."""
    if place[-1:] == ("required",) and base is ABSENT and isinstance(mine, list) and isinstance(theirs, list):
        base = []
    if place not in _INDIVISIBLE and not (_same(mine, base) or _same(theirs, base) or _same(mine, theirs)):
        if all(isinstance(one, dict) for one in (base, mine, theirs)):
            return _merge_fields(base, mine, theirs, place)
        if named := _by_name(place, base, mine, theirs):
            merged = _merge_items(named[0], named[1], named[2], place)
            # If each took away one of two roles, none would be left, and that lets anyone call.
            if merged.value or place != ("roles",):
                return merged
    return _merge_whole(base, mine, theirs, place)


def _merge_whole(base: Any, mine: Any, theirs: Any, place: Place) -> Merged:
    if _same(mine, base) or _same(mine, theirs):
        return Merged(theirs, [])
    return Merged(mine, [] if _same(theirs, base) else [Edit(_text(place), theirs, mine)])


def _merge_fields(base: Items, mine: Items, theirs: Items, place: Place) -> Merged:
    inner = {
        name: merge(base.get(name, ABSENT), mine.get(name, ABSENT), theirs.get(name, ABSENT), (*place, name))
        for name in mine | theirs
    }
    value = {name: one.value for name, one in inner.items() if one.value is not ABSENT}
    return Merged(value, [clash for one in inner.values() for clash in one.clashes])


def _merge_items(base: Items, mine: Items, theirs: Items, place: Place) -> Merged:
    my_renames = {} if _is_a_set(place) else _renames(base, mine, theirs)
    their_renames = {} if _is_a_set(place) else _renames(base, theirs, mine)
    mine = {my_renames.get(name, name): item for name, item in mine.items()}
    theirs = {their_renames.get(name, name): item for name, item in theirs.items()}
    renamed = {*my_renames.values(), *their_renames.values()}

    # The order counts, as the first rule that is broken gives the message.
    shared = {name: item for name, item in base.items() if name in mine and name in theirs}
    order = _merge_whole(list(shared), _order(mine, shared), _order(theirs, shared), place)
    leading, following = (theirs, mine) if order.value == _order(theirs, shared) else (mine, theirs)

    items, clashes = [], list(order.clashes)
    for name in _interleaved(leading, following):
        # What looks like a renamed rule may be a new one, which must not inherit the other's edit to the old.
        how = _merge_whole if name in renamed else merge
        one = how(base.get(name, ABSENT), mine.get(name, ABSENT), theirs.get(name, ABSENT), (*place, name))
        clashes += one.clashes
        if one.value is not ABSENT:
            items.append(one.value)
    return Merged(items, clashes)


def _renames(base: Items, edited: Items, other: Items) -> dict[str, str]:
    """From new name to old, for each item that stands where one has gone."""
    return {
        new: old
        for old, new in zip(base, edited, strict=False)
        if old not in edited and new not in base and new not in other
    }


def _interleaved(leading: Items, following: Items) -> list[str]:
    """The leading names, with each of the others before the name that it came before, or else at the end."""
    before: dict[str, list[str]] = {}
    waiting: list[str] = []
    for name in following:
        if name in leading:
            before[name], waiting = waiting, []
        else:
            waiting.append(name)
    return [one for name in leading for one in (*before.get(name, ()), name)] + waiting


def _is_a_set(place: Place) -> bool:
    return place in (("roles",), ("redact",)) or (place[:1] == ("parameters",) and place[-1] == "required")


def _by_name(place: Place, *lists: Any) -> list[Items] | None:
    """Each list as a dict by its items' names. None if they have no names: such a list, like `key`, is one value."""
    if not all(isinstance(one, list) for one in lists):
        return None
    ways: list[Callable[[Any], str]] = [str] if _is_a_set(place) else _ITEM_NAMES.get(_text(place), [])
    for name_of in ways:
        named = [{name_of(item): item for item in one} for one in lists]
        if list(map(len, named)) == list(map(len, lists)):
            return named
    return None


def _order(items: Items, among: Items) -> list[str]:
    return [name for name in items if name in among]


def _text(place: Place) -> str:
    """Such as `parameters.properties.amount`, or `rules[small].message`."""
    if len(place) > 1 and place[0] in _ITEM_NAMES:
        place = (f"{place[0]}[{place[1]}]", *place[2:])
    return ".".join(place)


def _same(one: Any, other: Any) -> bool:
    """By their text, since Python takes true for 1."""
    return one is other or (one is not ABSENT and other is not ABSENT and dumps(one) == dumps(other))
