import email
import email.policy

import pytest
from aiosmtpd.controller import Controller

from tests.settings import load
from tests.support.admin import visitor
from tests.support.services import free_port


@pytest.fixture
def operator(server, app):
    """Logged in, and limited to the test's own app."""
    client = visitor(server, "operator", app)
    yield client
    client.close()


class Mailbox:
    """Turns busy@ away until it is told otherwise."""

    def __init__(self):
        self.messages, self.busy = [], True

    async def handle_DATA(self, server, session, envelope):
        if self.busy and envelope.rcpt_tos == ["busy@example.com"]:
            return "451 Try later"
        self.messages.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"


@pytest.fixture
def smtp(settings):
    controller = Controller(Mailbox(), hostname="127.0.0.1", port=free_port())
    mail = {"FCAUDIT_EMAIL_URL": f"smtp://127.0.0.1:{controller.port}", "FCAUDIT_EMAIL_FROM": "gate@example.com"}
    for name, value in load(**mail).items():
        if "EMAIL" in name:
            setattr(settings, name, value)
    settings.FCAUDIT_PUBLIC_URL = "https://gate.example.com"
    controller.start()
    yield controller
    controller.stop()
