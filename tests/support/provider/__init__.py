"""A scripted model provider on loopback. It speaks four protocols, streamed and not, from one script.

    model = provider.model(Reply(Reasoning("Hm."), Call("refund", {"amount": 5})), Reply("Done."))
    OpenAI(base_url=model.url, api_key="any").chat.completions.create(...)
    assert model.received[1].answers[0].text == "ok"

Like the real providers, it answers 400 to a history in which a call is not answered once and in place, an id is
repeated, a call is malformed, or a signature was changed. `model.refusals` says why.
"""

from tests.support.provider.script import Answer, Call, Failure, Raw, Reasoning, Reply
from tests.support.provider.server import Model, Provider, Received

__all__ = ["Answer", "Call", "Failure", "Model", "Provider", "Raw", "Reasoning", "Received", "Reply"]
