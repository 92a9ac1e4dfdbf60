"""Compares a draft with the references, and counts the calls that it stops."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from benchmarks.drafts import recordings
from benchmarks.drafts.labels import WRITES
from benchmarks.drafts.study import NOT_JUDGED, Judged, Study

# What a tool has before any policy is drafted.
_ADOPTED = ("name", "description", "parameters", "declared_parameters")


@dataclass(frozen=True)
class Effects:
    right: list[str]
    undecided: list[str]
    writes_taken_for_reads: list[str]
    reads_taken_for_writes: list[str]


@dataclass(frozen=True)
class Paths:
    found: list[tuple[str, str]]
    missed: list[tuple[str, str]]
    spurious: list[tuple[str, str]]


@dataclass(frozen=True)
class Stops:
    total: int
    blocked: int
    held: int
    not_judged: int
    # By tool and verdict.
    causes: Counter[tuple[str, str]]

    def __str__(self) -> str:
        stopped = self.blocked + self.held
        return (
            f"{stopped} of {self.total} ({stopped / max(self.total, 1):.1%}):"
            f" {self.blocked} blocked, {self.held} held; {self.not_judged} not judged"
        )


def effects(study: Study) -> Effects:
    draft, found = study.draft, Effects([], [], [], [])
    for name in (tool["name"] for tool in study.recorded.tools):
        truth = "write" if name in WRITES[study.recorded.name] else "read"
        drafted = draft.get(name, {}).get("effect", "undeclared")
        if drafted == truth:
            found.right.append(name)
        elif drafted == "undeclared":
            found.undecided.append(name)
        elif drafted == "read":
            found.writes_taken_for_reads.append(name)
        else:
            found.reads_taken_for_writes.append(name)
    return found


def paths(study: Study) -> Paths:
    """A path is found only with the right type. The reference's `user` may be drafted as the actor's own id."""
    drafted = {
        (name, _pointer(resource["path"])): "user" if resource["type"] == "actor" else resource["type"]
        for name, tool in study.draft.items()
        for resource in tool.get("resources", [])
    }
    reference = study.recorded.owned_paths
    found = drafted.items() & reference.items()
    return Paths(*(sorted(dict(part)) for part in (found, reference.items() - found, drafted.items() - found)))


def _pointer(path: str) -> str:
    return path.removeprefix("$").replace("[*]", ".*").replace(".", "/")


def stops(judged: Iterable[Judged]) -> Stops:
    judged = list(judged)
    verdicts = Counter(one.now for one in judged)
    blocked = len(judged) - verdicts["allowed"] - verdicts["held"] - verdicts[NOT_JUDGED]
    causes = Counter((one.call.tool, one.now) for one in judged if one.now != "allowed")
    return Stops(len(judged), blocked, verdicts["held"], verdicts[NOT_JUDGED], causes)


def sound(judged: Iterable[Judged]) -> list[Judged]:
    return [one for one in judged if one.call.is_sound]


def swapped(study: Study) -> list[Judged]:
    """The held-out calls that name an owned resource, when someone else makes them."""
    judged = study.backtest_in_worlds(recordings.with_actors_swapped(study.held_out))
    return [one for one in judged if one.call.is_owned]


def report(study: Study, details: bool) -> Iterator[str]:
    yield f"== {study.recorded.name}"
    for label, half in (("Drafted from", study.drafting), ("Held out", study.held_out)):
        yield f"{label}: {len(half)} conversations, {sum(len(one.calls) for one in half)} calls"
    settings = Counter(
        setting for tool in study.draft.values() for setting in tool if tool[setting] and setting not in _ADOPTED
    )
    yield "Tools with each setting: " + ", ".join(f"{setting} {count}" for setting, count in settings.items())
    compared = {"Effects": effects(study)} | ({"Paths": paths(study)} if study.recorded.owners else {})
    for subject, lists in compared.items():
        for label, names in vars(lists).items():
            listed = names if names and label not in ("right", "found") else ""
            yield f"{subject} {label.replace('_', ' ')}: {len(names)} {listed}".rstrip()

    in_worlds = study.backtest_in_worlds(study.held_out)
    fair = sound(in_worlds)
    yield f"Sound calls stopped with no draft: {sum(one.was != 'allowed' for one in fair)}"
    counted = {
        f"Sound calls stopped, in {len(recordings.worlds(study.held_out))} worlds": fair,
        "Sound writes stopped, in worlds": [one for one in fair if one.call.is_write],
        "Sound calls stopped, as one history": sound(study.backtest(study.held_out)),
        "Writes labelled wrong stopped, in worlds": [one for one in in_worlds if one.call.is_wrong],
    }
    if study.recorded.owners:
        owned = swapped(study)
        counted["Swapped calls stopped"] = owned
        counted["Swapped writes stopped"] = [one for one in owned if one.call.is_write]
    for label, judged in counted.items():
        if not judged:
            continue
        yield f"{label}: {stops(judged)}"
        if details:
            yield from (f"  {count:4} {tool}: {now}" for (tool, now), count in stops(judged).causes.most_common())
