"""What the gate stopped, by label and by cause."""

from collections import Counter
from collections.abc import Iterator

from benchmarks.airline.play import Played

# None stands for the calls that are not writes to the airline's database.
_COLUMNS = {"wrong": "Wrong", "right": "Right", "no_effect": "No effect", None: "Other calls"}


def table(played: list[Played]) -> Iterator[str]:
    """A call that breaks two rules is in both their rows, and once in the total."""
    by_cause = Counter((cause, one.step.label) for one in played for cause in one.stopped_by)
    causes = sorted({cause for cause, _ in by_cause}, key=lambda cause: (-by_cause[cause, "wrong"], cause))
    rows = {cause: {label: by_cause[cause, label] for label in _COLUMNS} for cause in causes}
    rows["Stopped"] = Counter(one.step.label for one in played if one.stopped_by)
    rows["Of"] = Counter(one.step.label for one in played)
    yield " " * 24 + "".join(f"{heading:>13}" for heading in _COLUMNS.values())
    for name, counts in rows.items():
        yield f"{name:<24}" + "".join(f"{counts[label]:>13}" for label in _COLUMNS)


def listing(played: list[Played], label: str) -> Iterator[str]:
    for one in played:
        if one.step.label == label:
            arguments = one.step.message["tool_calls"][0]["function"]["arguments"]
            yield f"{one.conversation} {', '.join(one.stopped_by) or 'ran'}: {one.step.tool} {arguments}"
