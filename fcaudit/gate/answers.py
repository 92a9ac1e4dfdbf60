"""A turn's present state, and the answer that describes it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from uuid import UUID

from fcaudit import dialects
from fcaudit.core.calls import Call, Ended, Json
from fcaudit.core.summaries import summary
from fcaudit.core.turns import Turn


@dataclass(frozen=True)
class Progress:
    turn: Turn
    calls: Sequence[Call]
    # The true arguments of the calls that this response, and no other, hands to the app.
    handed_out: Mapping[UUID, Json] = field(default_factory=dict)

    @property
    def ended(self) -> bool:
        return all(call.ended for call in self.calls)

    def as_json(self) -> Json:
        ended = self.ended
        return {
            "id": str(self.turn.id),
            "next": self.turn.conclusion if ended else "wait",
            "calls": [summary(call) | self._instruction(call) for call in self.calls],
            "append": self._replies() if ended else None,
        }

    def _replies(self) -> list[Json]:
        """A call that `check` mode allowed has no reply, as the app has yet to run it."""
        replies = [
            (call.proposed.reply_address, call.state.model_reply)
            for call in self.calls
            if isinstance(call.state, Ended) and call.state.model_reply
        ]
        return dialects.get(self.turn.dialect).write(replies)

    def _instruction(self, call: Call) -> Json:
        if call.id not in self.handed_out:
            return {"execute": False}
        return {"execute": True, "arguments": self.handed_out[call.id]}
