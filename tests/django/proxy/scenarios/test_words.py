"""The words of a proxied chat, on the conversation's page."""

import pytest

from fcaudit.models import App, Turn
from tests.django.review.test_conversation import chat
from tests.support.admin import visitor
from tests.support.provider import Call, Reply
from tests.support.tools import parameters


@pytest.mark.sqlite_only
@pytest.mark.usefixtures("streamed")
def test_the_page_has_every_message_once_and_no_secret(shop, talk_to, server):
    App.objects.update(keep_words=True)
    shop.tool("pay", parameters=parameters(card="string"), redact=["$.arguments.card"])
    pay = Call("pay", {"card": "4111111111111111"})
    talk = talk_to(Reply("Shall I pay?"), Reply("Paying.", pay), Reply("Paid with 4111111111111111."))
    talk.say("My card is 4111 1111 1111 1111.")
    talk.say("Go on.")
    talk.report("Done.")
    turn_id, viewer = Turn.objects.first().pk, visitor(server, "viewer", shop)
    assert chat(viewer, turn_id) == [
        *("user: My card is [redacted].", "agent: Shall I pay?", "user: Go on."),
        *("agent: Paying.", "agent: Paid with [redacted]."),
    ]
    assert viewer.read(f"conversation/{turn_id}/").count("not vouched for") == 2


@pytest.mark.sqlite_only
def test_a_question_in_the_chat_is_shown_as_the_gates(shop, talk_to, server):
    App.objects.update(keep_words=True)
    shop.tool("mail", confirm="Send the mail?")
    talk = talk_to(Reply(Call("mail")), Reply("Sent."), trust_user_messages=True)
    talk.say("Mail them.")
    talk.say("Yes")
    talk.report("Done.")
    turn_id, viewer = Turn.objects.first().pk, visitor(server, "viewer", shop)
    assert chat(viewer, turn_id) == ["user: Mail them.", "gate: Send the mail?", "user: Yes", "agent: Sent."]
    assert "with no call" not in viewer.read(f"conversation/{turn_id}/")
