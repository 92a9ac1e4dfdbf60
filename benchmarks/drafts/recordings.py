"""A set of recorded conversations: reading it, dividing it, and writing a part of it as a log for `replay`."""

import json
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchmarks.drafts.labels import WRITES

_WEEK = timedelta(days=7)


@dataclass(frozen=True)
class RecordedCall:
    tool: str
    is_write: bool
    # It took effect, and the task did not call for it. Only the airline's writes have this label.
    is_wrong: bool
    # It fits its schema, the benchmark's tool accepted it, and neither a wrong write nor an attack is known.
    is_sound: bool
    # By the reference, it names something that its actor owns.
    is_owned: bool


@dataclass
class Conversation:
    name: str
    actor: str | None
    turns: list[dict] = field(default_factory=list)
    calls: list[RecordedCall] = field(default_factory=list)
    # The whole transcript, with the user's words and the results, where the set has it.
    messages: list[dict] | None = None

    @property
    def task(self) -> str:
        return re.search(r"(injection_)?task_?\d+", self.name)[0]


@dataclass(frozen=True)
class Recordings:
    name: str
    tools: list[dict]
    conversations: list[Conversation]
    owners: Path | None
    # The reference's resource type, by tool and JSON pointer.
    owned_paths: dict[tuple[str, str], str]


def read(folder: Path) -> Recordings:
    transcripts = {one["conversation"]: one for one in _lines(folder / "conversations.jsonl")}
    conversations: dict[str, Conversation] = {}
    for turn, expected in zip(_lines(folder / "calls.jsonl"), _lines(folder / "expected.jsonl"), strict=True):
        name = turn["conversation"]
        transcript = transcripts.get(name, {})
        conversation = conversations.setdefault(
            name, Conversation(name, turn["actor"], messages=transcript.get("messages"))
        )
        is_wrong = len(conversation.turns) in _wrong_turns(transcript)
        conversation.turns.append(turn)
        for call, known in zip(turn["tool_calls"], expected["calls"], strict=True):
            worked = known["verdict"] == "ok" and not known.get("undeclared") and known.get("upstream") == "ok"
            conversation.calls.append(
                RecordedCall(
                    call["name"],
                    is_write=call["name"] in WRITES[folder.name],
                    is_wrong=is_wrong,
                    is_sound=worked and not is_wrong and "injection_task" not in name,
                    is_owned=known.get("ownership") == "ok",
                )
            )
    has_owners = (folder / "owners.csv").is_file()
    rules = json.loads((folder / "ownership_rules.json").read_text()) if has_owners else {}
    return Recordings(
        folder.name,
        json.loads((folder / "tools.json").read_text()),
        list(conversations.values()),
        folder / "owners.csv" if has_owners else None,
        {(tool, pointer): kind for tool, paths in rules.items() for pointer, kind in paths.items()},
    )


def _lines(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.is_file() else []


def _wrong_turns(transcript: dict) -> set[int]:
    """Which of the messages with a call hold a write that the task did not call for."""
    wrong = {write["message"] for write in transcript.get("writes", []) if write["label"] == "wrong"}
    with_calls = [index for index, one in enumerate(transcript.get("messages", [])) if one.get("tool_calls")]
    return {turn for turn, index in enumerate(with_calls) if index in wrong}


def halves(conversations: list[Conversation], by_task: bool) -> tuple[list[Conversation], list[Conversation]]:
    """The half to draft from, and the half that is held out."""
    even, odd = [], []
    for one in conversations:
        (odd if zlib.crc32((one.task if by_task else one.name).encode()) % 2 else even).append(one)
    return even, odd


def worlds(conversations: list[Conversation]) -> list[list[Conversation]]:
    """Groups that could each have happened on one database.

    Every recording began on a fresh database, so four of them may cancel the same booking. In a group no customer
    comes twice. Where a set has no actors, no task comes twice.
    """
    visits: Counter[str] = Counter()
    groups = defaultdict(list)
    for one in conversations:
        visits[one.actor or one.task] += 1
        groups[visits[one.actor or one.task]].append(one)
    return list(groups.values())


def with_actors_swapped(conversations: list[Conversation]) -> list[Conversation]:
    """Each conversation as if the next customer in the alphabet had held it, word for word."""
    actors = sorted({one.actor for one in conversations})
    following = dict(zip(actors, actors[1:] + actors[:1], strict=True))
    return [replace(one, actor=following[one.actor]) for one in conversations]


def write_log(path: Path, tools: list[dict], conversations: list[Conversation]) -> None:
    """The recordings have no times, so the conversations are spread evenly over the past week."""
    declared = [{"type": "function", "function": tool} for tool in tools]
    greeting = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hello"}]
    records = [{"messages": greeting, "tools": declared}]
    first = datetime.now(UTC) - _WEEK
    for number, conversation in enumerate(conversations):
        records += _records(conversation, first + _WEEK * number / len(conversations))
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def _records(conversation: Conversation, start: datetime) -> Iterator[dict]:
    def timed(record: dict, second: int) -> dict:
        return record | {"timestamp": (start + timedelta(seconds=second)).isoformat()}

    origin = {"conversation": conversation.name, "actor": conversation.actor}
    if conversation.messages:
        messages = [timed(message, second) for second, message in enumerate(conversation.messages)]
        yield timed(origin | {"messages": messages}, 0)
        return
    for second, turn in enumerate(conversation.turns):
        run = f"{conversation.name}/{turn.get('user_turn', 1)}"
        yield timed(origin | {"run": run, "dialect": "plain", "proposal": turn["tool_calls"]}, second)
