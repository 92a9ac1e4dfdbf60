"""Someone who loses their role loses their alerts and reports with it."""

from contextlib import closing

import pytest
from django.contrib.auth.models import User

from fcaudit.models import Delivery, ReportSchedule, Subscription
from tests.support.admin import form_fields, visitor

KIM, TEAM = "kim@example.com", "team@example.com"
SUBSCRIPTION = {"name": "Desk", "kinds": "held_call", "language": "en", "pause_minutes": 5, "enabled": "on"}
SCHEDULE = {"name": "Digest", "frequency": "daily", "hour": 8, "weekday": 0, "time_zone": "UTC", "enabled": "on"}


@pytest.mark.parametrize(
    ("change", "emails", "webhooks"),
    [
        ({"every_app": "on"}, {KIM, TEAM}, {"slack", "webhook"}),
        ({"role": "reviewer"}, {KIM, TEAM}, {"slack"}),
        ({"role": "viewer"}, {TEAM}, {"slack"}),
        ({"apps": []}, {TEAM}, {"slack"}),
        ({"active": "", "email": ""}, {TEAM}, {"slack"}),
        ("deleted", {TEAM}, {"slack"}),
    ],
)
def test_emails_and_own_webhooks_end_with_the_role(server, app, operator, endpoint, change, emails, webhooks):
    User.objects.filter(username=operator.name).update(email=KIM.upper())
    kim, url = User.objects.get(username=operator.name), endpoint().url
    addresses = {"app": app.name, "recipients": f"{KIM}, {TEAM}", "webhook_url": url}
    operator.submit("alerts/new/", **SUBSCRIPTION | addresses, test="")
    operator.submit("reports/schedules/new/", **SCHEDULE | addresses)
    pages = [f"alerts/{Subscription.objects.get().pk}/", f"reports/schedules/{ReportSchedule.objects.get().pk}/"]

    with closing(visitor(server)) as root:

        def save(page, **fields):
            root.submit(page, **form_fields(root.page(page)) | fields)

        for page in pages:
            save(page, slack_url=url)
        if change == "deleted":
            kim.delete()
        else:
            save(f"auth/user/{kim.pk}/change/", **change)

        for row in (Subscription.objects.get(), ReportSchedule.objects.get()):
            assert (set(row.recipients), set(row.webhooks)) == (emails, webhooks)
        pending = Delivery.objects.filter(status="pending")
        assert {one.target if one.channel == "email" else one.channel for one in pending} == emails | webhooks - {
            "slack"
        }
        why = f"Removed, because {operator.name} lost their role: "
        for page in ("alerts/", "reports/"):
            text = root.read(page)
            assert (why + KIM in text, why + "Signed" in text) == (KIM not in emails, "webhook" not in webhooks)
        save(pages[0])
        assert why not in root.read("alerts/")
