"""Replies whose calls their own provider refuses to read back."""

from tests.support.provider.script import Call, Reasoning, Reply

REPAIRED = {"ticket_id": "TKT-A", "amount": 5}
_TOO_MUCH = {"ticket_id": "TKT-A", "amount": 90}


def sloppy(dialect):
    """Every call is blocked. Gemini can bring no broken text, and signs its first call, so that one is well formed."""
    broken = "[4]" if dialect in ("gemini", "anthropic") else '{"amount": 4'
    return Reply(
        Reasoning("Hm."),
        Call("refund", _TOO_MUCH, id="same"),
        Call("refund", broken, id="same"),
        Call("functions.refund<|channel|>", REPAIRED, id=""),
        Call("", REPAIRED, id="a.long:id/" * 9),
    )
