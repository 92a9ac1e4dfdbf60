"""A suggestion, its evidence, and the draft that holds all those of one app."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal
from uuid import UUID

from fcaudit.policy.definition.effects import as_write_if_needed
from fcaudit.review.suggestions.sentences import SENTENCES

Json = dict[str, Any]
Kind = Literal["effect", "ownership", "key", "bounds", "redact", "results", "recipient"]


@dataclass(frozen=True)
class Evidence:
    """One finding. It is plain JSON, so it can be stored, and put into words in the reader's language later."""

    # Selects one of `SENTENCES`.
    code: str
    # What the sentence quotes: counts, and now and then a path or a name. Never a value of an argument but a number.
    numbers: Mapping[str, int | float | str] = field(default_factory=dict)

    def sentence(self, translate: Callable[[str], str] = str) -> str:
        return translate(SENTENCES[self.code]) % self.numbers


@dataclass(frozen=True)
class Suggestion:
    tool: str
    kind: Kind
    # Tells it from the tool's other suggestions of this kind, as in `resources $.order_id`.
    subject: str
    # Fields of a definition. A list is added to the tool's own, and any other value is set.
    change: Json
    # The main finding comes first. Any that follow are the grounds for doubt, or more support.
    evidence: tuple[Evidence, ...]
    doubtful: bool = False
    # How many recorded calls it would have blocked, held or found to be duplicates. None if they were not counted.
    stopped: int | None = None
    # The latest of those calls, up to 20,000.
    stopped_ids: tuple[UUID, ...] = ()
    # How many calls of the tool could not be judged again, such as erased ones.
    not_judged: int = 0

    @property
    def id(self) -> str:
        """It stays the same as traffic grows, so a bound that was dismissed at 500 does not come back at 600."""
        return hashlib.sha256(f"{self.tool}\n{self.kind}\n{self.subject}".encode()).hexdigest()[:16]


@dataclass(frozen=True)
class ToolDraft:
    name: str
    # As `dumptools` writes it: with `name`, and with no defaults or secrets.
    definition: Json
    # The recorded calls that served as evidence.
    calls: int
    suggestions: tuple[Suggestion, ...] = ()
    # Why something was not suggested, such as too few calls, or an effect that cannot be told.
    notes: tuple[Evidence, ...] = ()

    def drafted(self) -> Json:
        """The definition with every suggestion that is not doubtful."""
        return applied(self.definition, (one.change for one in self.suggestions if not one.doubtful))


@dataclass(frozen=True)
class Draft:
    app: str
    calls: int
    tools: tuple[ToolDraft, ...]
    # What holds for the whole app, such as that no call names an actor.
    notes: tuple[Evidence, ...] = ()

    @property
    def suggestions(self) -> list[Suggestion]:
        return [one for tool in self.tools for one in tool.suggestions]


def applied(definition: Json, changes: Iterable[Json]) -> Json:
    """The definition after these changes. Applying one twice is the same as applying it once."""
    result = dict(definition)
    for change in changes:
        for name, value in change.items():
            if isinstance(value, list):
                present = result.get(name) or []
                result[name] = [*present, *(item for item in value if item not in present)]
            else:
                result[name] = value
        if "effect" in change:
            result.pop("effect_assumed", None)
    return as_write_if_needed(result)
