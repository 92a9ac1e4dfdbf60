"""Writes a draft as a file for `loadtools`, with the evidence in comments, and what is doubtful commented out."""

import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

from fcaudit.core.definitions import POLICY_FIELDS
from fcaudit.registry.tools.json_and_yaml import write_yaml
from fcaudit.review.suggestions.values import Draft, Suggestion, ToolDraft

_WIDTH = 116
# What YAML puts after a text that ends with blank lines.
_END_MARKER = "..."


def as_yaml(draft: Draft) -> str:
    doubtful = sum(one.doubtful for one in draft.suggestions)
    lines = _comment(
        f"A draft policy for {draft.app}, from {_calls(draft.calls)}. Suggestions: {len(draft.suggestions):,}, "
        f"of which {doubtful:,} are doubtful and commented out. It takes the recorded calls to be mostly sound. "
        "Read it, try it with `fcaudit backtest`, and then load it with `fcaudit loadtools`."
    )
    for note in draft.notes:
        lines += ["#", *_comment(note.sentence())]
    for tool in draft.tools:
        lines += ["", *_tool(tool)]
    return "\n".join(lines if draft.tools else [*lines, "[]"]) + "\n"


def _tool(tool: ToolDraft) -> Iterator[str]:
    yield from _yaml([{"name": tool.name}])
    drafted = tool.drafted()
    lines = _comment(" ".join([f"{_calls(tool.calls)}.", *(note.sentence() for note in tool.notes)]))
    # The policy comes first, since a schema can fill a page.
    for field in dict.fromkeys([*POLICY_FIELDS, *drafted]):
        if suggestions := [one for one in tool.suggestions if field in one.change]:
            lines += _suggested_field(field, tool, suggestions, drafted)
        elif field in drafted and field != "name":
            lines += _yaml({field: drafted[field]})
    yield from _indented(lines)


def _suggested_field(field: str, tool: ToolDraft, suggestions: list[Suggestion], drafted: dict[str, Any]) -> list[str]:
    if not isinstance(suggestions[0].change[field], list):
        [one] = suggestions
        stays = _yaml({field: drafted[field]}) if one.doubtful and field in drafted else []
        advice = "To accept it, put it in place of the line after it." if stays else ""
        return [*_explained(one, _yaml(one.change), advice), *stays]
    lines = _yaml(present) if (present := tool.definition.get(field)) else []
    for one in suggestions:
        lines += _explained(one, _yaml(one.change[field]))
    # With every item commented out the field is null, which selects its default.
    return [f"{field}:", *_indented(lines)]


def _explained(suggestion: Suggestion, lines: list[str], advice: str = "") -> list[str]:
    sentences = ["DOUBTFUL."] if suggestion.doubtful else []
    sentences += [one.sentence() for one in suggestion.evidence]
    if suggestion.stopped is not None:
        sentences.append(f"It would have stopped {_calls(suggestion.stopped, 'past')}.")
    if suggestion.not_judged:
        sentences.append(f"{_calls(suggestion.not_judged, 'past')} could not be judged.")
    comment = _comment(" ".join([*sentences, advice]))
    return comment + ([f"# {line}" for line in lines] if suggestion.doubtful else lines)


def _calls(count: int, adjective: str = "recorded") -> str:
    return f"{count:,} {adjective} call{'' if count == 1 else 's'}"


def _comment(text: str) -> list[str]:
    """A line break in an argument's name would end the comment, so all that does not print is escaped."""
    shown = "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
    return [f"# {line}" for line in textwrap.wrap(shown, _WIDTH, break_long_words=False, break_on_hyphens=False)]


def _yaml(value: Any) -> list[str]:
    lines = write_yaml(value).removesuffix("\n").split("\n")
    # A comment ends such a text as well, and does not end the file.
    return [*lines[:-1], "#"] if lines[-1] == _END_MARKER else lines


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" if line else line for line in lines]
