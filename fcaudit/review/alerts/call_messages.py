"""Writes the messages about one call: that it is held, with links to decide it, and that it was decided.

An alert stores only the id of an event. The call is read, and the links are made, each time that a message is sent.
"""

import json
from functools import partial
from typing import Any

from django.template.loader import render_to_string
from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import gettext_noop

from fcaudit.admin.site import link
from fcaudit.engine.store import columns
from fcaudit.models import Alert, Call, Event, Subscription
from fcaudit.policy.jsontext import printable
from fcaudit.review.alerts import single_calls
from fcaudit.review.delivery.chats import Button, ChatLine, ChatMessage, inert
from fcaudit.review.delivery.sending import Email, Outdated, site_address
from fcaudit.review.queues import links

# People get this much, and the page behind the links has the rest. A webhook gets everything.
_MOST_ARGUMENTS = 20
_LONGEST_NAME = 60
_LONGEST_TEXT = 300


def decision(alert: Alert) -> dict[str, Any]:
    """What the app needs in order to tell its user.

    `status` and `reason` are the present ones: a call may have been approved, and then blocked by a changed fact.
    """
    event = Event.objects.filter(pk=alert.event_id).get()
    call = Call.objects.get(pk=event.call_id)
    return {
        "id": str(call.pk),
        "tool": call.tool,
        "actor": call.actor,
        "conversation": call.conversation,
        "decision": event.kind if event.kind in ("approved", "denied") else "expired",
        "status": call.status,
        "reason": call.reason,
    }


class HeldCallMessage:
    def __init__(self, alert: Alert, subscription: Subscription) -> None:
        """Raises `Outdated` if the hold has ended."""
        hold = single_calls.still_held(Event.objects.filter(pk=alert.event_id), timezone.now())
        if (call := Call.objects.filter(pk__in=hold.values("call")).first()) is None:
            raise Outdated(gettext_noop("The call was no longer held."))
        assert call.due_at is not None
        self.alert, self.subscription, self.call, self.expires_at = alert, subscription, call, call.due_at
        self.review = columns.rulings_from(call.rulings).for_reviewer

    def as_json(self) -> dict[str, Any]:
        call, (approve, deny) = self.call, self._shared_buttons()
        body: dict[str, Any] = {"id": str(call.pk), "tool": call.tool, "expires_at": self.expires_at.isoformat()}
        if self.subscription.details:
            body |= {"actor": call.actor, "review": list(self.review), "arguments": call.arguments}
        return body | {"approve_url": approve.url, "deny_url": deny.url}

    def as_chat(self) -> ChatMessage:
        name = f"{self.alert.app.name} · {self.call.tool}"
        title = ChatLine(name, _("A call awaits approval"), site_address() + self.alert.path)
        quoted = [f"{label}: {text}" for label, text in self._about()]
        quoted += [f"{name} = {value}" for name, value in self._arguments()]
        return ChatMessage(title, [], self._deadline(), quoted, self._shared_buttons())

    def as_email(self, address: str) -> Email:
        """Only a reviewer's own address gets links that need no login."""
        if reviewer := links.reviewer_for(address, self.alert.app):
            own_link = partial(links.emailed_link, self.call, reviewer)
            buttons = _buttons(own_link("approve"), own_link("deny"))
        else:
            buttons = self._shared_buttons()
        headline = _("%(tool)s awaits approval") % {"tool": printable(self.call.tool, _LONGEST_TEXT)}
        context = {
            "alert": self.alert,
            "headline": headline,
            "about": [(label, inert(text)) for label, text in self._about()],
            "arguments": [(inert(name), inert(value)) for name, value in self._arguments()],
            "approve": buttons[0],
            "deny": buttons[1],
            "reviewer": reviewer and reviewer.get_username(),
            "deadline": self._deadline(),
            "settings_url": site_address() + link("alerts"),
        }
        text, page = (render_to_string(f"fcaudit/alerts/held_call.{form}", context) for form in ("txt", "html"))
        # The end of the id keeps a mail program from folding the messages about two refunds into one thread.
        return Email(f"[fcaudit] {self.alert.app.name}: {headline} ({self.call.pk.hex[-6:]})", text, page)

    def _shared_buttons(self) -> list[Button]:
        return _buttons(links.shared_link(self.call, "approve"), links.shared_link(self.call, "deny"))

    def _deadline(self) -> str:
        return _("If nobody decides by %(time)s, it expires and does not run.") % {
            "time": f"{self.expires_at:%Y-%m-%d %H:%M} UTC"
        }

    def _about(self) -> list[tuple[str, str]]:
        """The actor and the rules' messages, each with its label and on one line."""
        if not self.subscription.details:
            return []
        about = [(_("Actor"), self.call.actor)] if self.call.actor else []
        about += [(_("Rule"), message) for message in self.review]
        return [(label, printable(text, _LONGEST_TEXT)) for label, text in about]

    def _arguments(self) -> list[tuple[str, str]]:
        """Each name and value, on one line. A value is JSON, so quotes show where the model's text starts and ends."""
        if not self.subscription.details:
            return []
        arguments = list((self.call.arguments or {}).items())
        shown = [
            (printable(name, _LONGEST_NAME), printable(json.dumps(value, ensure_ascii=False), _LONGEST_TEXT))
            for name, value in arguments[:_MOST_ARGUMENTS]
        ]
        return shown if len(shown) == len(arguments) else [*shown, ("…", "…")]


def _buttons(approve_path: str, deny_path: str) -> list[Button]:
    return [Button(_("Approve"), site_address() + approve_path), Button(_("Deny"), site_address() + deny_path)]
