"""A stand-in for the manager's mailbox: `python inbox.py PORT` takes mail, and adds the text of each to inbox.txt."""

import email
import email.policy
import signal
import sys

from aiosmtpd.controller import Controller


class Inbox:
    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        with open("inbox.txt", "a") as inbox:
            print(*message.get_body(["plain"]).get_content().splitlines(), sep="\n", file=inbox)
        return "250 OK"


Controller(Inbox(), hostname="127.0.0.1", port=int(sys.argv[1])).start()
signal.pause()
