"""Ends what a user was sent when they lose their role in an app: their emails, and the webhooks that they set up.

Nobody else can see where a webhook leads, as only its host is shown. It may be the leaver's own server, so it is
removed too, and the admin says why.
"""

from collections.abc import Callable
from typing import Any

from django.contrib.auth.models import User

from fcaudit.admin.access import Role, role_in
from fcaudit.audit.change import Change
from fcaudit.models import Event, ReportSchedule, Subscription
from fcaudit.review.alerts import subscriptions
from fcaudit.review.queues import links
from fcaudit.review.reports import schedules

# A user's role, apps, active flag and email address, as `ops.login.users.details_of` gives them.
Details = dict[str, Any]


def remove_addresses(change: Change, user: User, before: Details, after: Details) -> None:
    """Call it in the transaction that changes the user."""
    # Single sign-on often makes the address the user's name.
    own = {address.lower() for address in (before["email"], after["email"], user.username)}

    def remove_from(model: type[Subscription | ReportSchedule], subject: Callable[[int], str], save: Any) -> None:
        for pk, app_name in model.objects.order_by("pk").values_list("pk", "app__name"):
            role = role_in(app_name, after)
            if role >= min(role_in(app_name, before), Role.OPERATOR):
                continue
            change.lock(subject(pk))
            if (row := model.objects.filter(pk=pk).first()) is None:
                continue
            # An operator who becomes a reviewer still gets their emails. So does a colleague who shares the address.
            emails = [one for one in row.recipients if role < Role.REVIEWER and one.lower() in own]
            emails = [one for one in emails if links.reviewer_for(one, row.app) in (None, user)]
            authors, webhooks = _authors_of_webhooks(row.app_id, subject(pk)), row.webhooks
            channels = [channel for channel in webhooks if authors.get(channel) == f"user {user.username}"]
            lost = [("email", one) for one in emails] + [(one, webhooks.pop(one).host) for one in channels]
            if lost:
                row.recipients = [one for one in row.recipients if one not in emails]
                save(row, webhooks, by=change.by)
                notes = [{"user": user.username, "channel": channel, "target": target} for channel, target in lost]
                model.objects.filter(pk=pk).update(lost_addresses=[*(row.lost_addresses or ()), *notes])

    remove_from(Subscription, subscriptions.subject, subscriptions.save)
    remove_from(ReportSchedule, schedules.subject, schedules.save)


def _authors_of_webhooks(app_id: int, subject: str) -> dict[str, str]:
    """By channel, who gave its present address, as the audit trail names them."""
    authors: dict[str, str] = {}
    for event in Event.objects.filter(app=app_id, subject=subject).order_by("pk"):
        # Release 0.2 did not record who changed a schedule's webhook, so it counts as its creator's.
        unrecorded = ["webhook"] if event.kind == "schedule_created" else []
        authors |= dict.fromkeys((event.data or {}).get("new_addresses", unrecorded), event.by)
    return authors
