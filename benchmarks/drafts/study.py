"""Runs the real commands on a set of recordings, and pairs each call with its verdicts."""

import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from uuid import UUID, uuid4

import yaml

from benchmarks.drafts import recordings
from benchmarks.drafts.recordings import Conversation, RecordedCall, Recordings
from tests.support.deployment import Deployment

NOT_JUDGED = "not judged"


@dataclass(frozen=True)
class Judged:
    conversation: str
    call: RecordedCall
    # With the adopted schemas alone, and under the draft: `allowed`, `held`, a reason or NOT_JUDGED.
    was: str
    now: str


class Study:
    def __init__(
        self,
        deployment: Deployment,
        recorded: Recordings,
        *,
        by_task: bool = False,
        one_world: bool = False,
        doubtful: bool = False,
    ) -> None:
        self.deployment, self.recorded = deployment, recorded
        self.drafting, self.held_out = recordings.halves(recorded.conversations, by_task)
        if one_world:
            self.drafting = recordings.worlds(self.drafting)[0]
        self.draft_file: Path = deployment.directory / f"{recorded.name}.yaml"
        app = self.load(self.drafting)
        if doubtful:
            command = [
                "shell",
                "-v0",
                "-c",
                f"from benchmarks.drafts.doubtful import print_draft; print_draft({app!r})",
            ]
        else:
            command = ["suggest", "--app", app]
        self.draft_file.write_text(deployment.quickly(*command))

    @property
    def draft(self) -> dict[str, dict]:
        """Each tool's drafted policy, by name."""
        return {tool["name"]: tool for tool in yaml.safe_load(self.draft_file.read_text())}

    def load(self, conversations: list[Conversation]) -> str:
        """Gives the name of a new app that has recorded these conversations."""
        return load(self.deployment, self.recorded, conversations)

    def backtest_in_worlds(self, conversations: list[Conversation]) -> list[Judged]:
        return [judged for world in recordings.worlds(conversations) for judged in self.backtest(world)]

    def backtest(self, conversations: list[Conversation]) -> list[Judged]:
        """Judges the conversations as the history of one app."""
        app = self.load(conversations)
        report = json.loads(self.deployment.quickly("backtest", "--app", app, self.draft_file, "--format", "json"))
        now = {UUID(one["id"]): one["now"] for one in report["changed"]}
        now |= {UUID(one["id"]): NOT_JUDGED for one in report["not_judged"]}
        stored = self._stored_calls(app)
        judged = []
        for conversation in conversations:
            for call, (call_id, was) in zip(conversation.calls, stored[conversation.name], strict=True):
                judged.append(Judged(conversation.name, call, was, now.get(call_id, was)))
        return judged

    def _stored_calls(self, app: str) -> dict[str, list[tuple[UUID, str]]]:
        """Each conversation's calls in order, as an id and a verdict."""
        rows = self.deployment.sql(
            "SELECT turn.conversation, call.id, call.status, call.reason FROM fcaudit_call call"
            " JOIN fcaudit_turn turn ON turn.id = call.turn_id JOIN fcaudit_app app ON app.id = call.app_id"
            " WHERE app.name = %s ORDER BY turn.created_at, call.position",
            app,
        )
        calls = defaultdict(list)
        for conversation, call_id, status, reason in rows:
            calls[conversation].append((UUID(call_id), "allowed" if status == "allowed" else reason))
        return calls


def load(deployment: Deployment, recorded: Recordings, conversations: list[Conversation]) -> str:
    """Gives the name of a new app that has recorded these conversations, and has the set's owners."""
    app, log = f"app-{uuid4().hex[:8]}", deployment.directory / "log.jsonl"
    recordings.write_log(log, recorded.tools, conversations)
    deployment.quickly("replay", "--app", app, log, "--adopt")
    if recorded.owners:
        deployment.quickly("loadowners", "--app", app, recorded.owners)
    return app
