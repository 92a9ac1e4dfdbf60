from argparse import ArgumentParser
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.management import CommandError

from fcaudit.management import base
from fcaudit.models import Subscription
from fcaudit.models.notifications import Webhook
from fcaudit.registry import apps
from fcaudit.review.alerts import subscriptions
from fcaudit.review.alerts.kinds import CALL_DECIDED, HELD_CALL, LABELS
from fcaudit.review.delivery.pages import Recipients, WebhookUrl

_NAME = "Command line"


class Command(base.AppCommand):
    help = "Send an app's alerts to email addresses or a signed webhook. Run it again to change what they get."

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("--kinds", required=True, metavar="A,B", help=f"any of: {', '.join(LABELS)}")
        parser.add_argument("--email", action="append", default=[], metavar="ADDRESS", help="may be repeated")
        parser.add_argument("--webhook", default="", metavar="URL", help="gets JSON, signed with the app's secret")
        parser.add_argument(
            "--details", action="store_true", help="send each held call's actor, rules' messages and arguments"
        )
        parser.add_argument("--language", default="en", choices=dict(settings.LANGUAGES), help="of the emails")

    def handle(self, *args: Any, app: str, details: bool, language: str, **options: Any) -> str:
        found, kinds = apps.find(app), _kinds(options["kinds"])
        recipients, webhooks = _recipients(options["email"]), self._webhooks(options["webhook"].strip())
        if not (recipients or webhooks):
            raise CommandError("Give --email or --webhook, or the alerts will go nowhere.")
        if CALL_DECIDED in kinds and not webhooks:
            raise CommandError(f"{CALL_DECIDED} is sent only to a webhook, so give --webhook.")
        if details and HELD_CALL not in kinds:
            raise CommandError(f"--details goes with the kind {HELD_CALL}.")

        # A set-up script that is run twice must not make every message come twice.
        earlier = Subscription.objects.filter(app=found, name=_NAME)
        same = [one for one in earlier if set(one.recipients) == set(recipients) and one.webhooks == webhooks]
        subscription = same[0] if same else Subscription(app=found, name=_NAME, recipients=recipients)
        subscription.kinds, subscription.details, subscription.language = kinds, details, language
        subscription.enabled, subscription.lost_addresses = True, None
        subscriptions.save(subscription, webhooks, by=self.by)

        if recipients and not settings.FCAUDIT_EMAIL_URL:
            self.warn("FCAUDIT_EMAIL_URL is not set here. The server needs it in order to send email.")
        addresses = ", ".join([*recipients, *(f"the webhook at {one.host}" for one in webhooks.values())])
        return f"{'Changed' if same else 'Added'} a subscription to {', '.join(kinds)} of {app}, for {addresses}."

    def _webhooks(self, url: str) -> dict[str, Webhook]:
        try:
            WebhookUrl().clean(url)
        except ValidationError as error:
            if getattr(error, "code", None) != "host_not_allowed":
                raise CommandError(f"--webhook: {error.messages[0]}") from None
            # The server's setting is the one that counts, and it is checked at each delivery.
            self.warn(f"{Webhook(url).host} is not in FCAUDIT_ALLOWED_TOOL_HOSTS here. The server needs it there.")
        return {"webhook": Webhook(url)} if url else {}


def _kinds(given: str) -> list[str]:
    kinds = list(dict.fromkeys(kind.strip() for kind in given.split(",")))
    if unknown := [kind for kind in kinds if kind not in LABELS]:
        raise CommandError(f"{unknown[0]!r} is no kind of alert. Choose from: {', '.join(LABELS)}.")
    return kinds


def _recipients(given: list[str]) -> list[str]:
    try:
        return Recipients(required=False).clean(",".join(given))
    except ValidationError as error:
        raise CommandError(f"--email: {error.messages[0]}") from None
