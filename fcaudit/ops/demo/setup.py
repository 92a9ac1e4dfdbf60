"""The demo's apps, its login and API key, and what a team would have added in the admin."""

import json
import secrets
import shlex
from datetime import timedelta
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory

from django.contrib.auth.models import User
from django.core.management import call_command
from django.utils import timezone

from fcaudit.audit.change import Change, commit
from fcaudit.engine.database import sql
from fcaudit.models import SCOPES, App, Problem, ReportSchedule, Subscription
from fcaudit.ops.demo import shop_log
from fcaudit.ops.demo import tools as definitions
from fcaudit.ops.demo.handlers import LESSONS
from fcaudit.ops.demo.tools import CHAT, COURSES, SUPPORT, UNGUARDED
from fcaudit.registry import apps, keys
from fcaudit.registry.owners import records
from fcaudit.registry.owners.records import OwnershipRecord
from fcaudit.registry.tools import registration
from fcaudit.review.alerts import subscriptions
from fcaudit.review.alerts.kinds import HELD_CALL
from fcaudit.review.counts import rollup
from fcaudit.review.problems import triage
from fcaudit.review.reports import schedules

_BY = _USERNAME = "demo"
_MANAGER = "demo@example.com"
_RECORDS = {
    SUPPORT: [OwnershipRecord("ticket", "TKT-A", "u-7"), OwnershipRecord("ticket", "TKT-B", "u-8")],
    COURSES: [OwnershipRecord("lesson", code, "*") for code in LESSONS],
}
_FIRST_TURN = {
    "actor": "u-7",
    "dialect": "plain",
    "proposal": [
        {"name": "get_ticket", "arguments": {"ticket_id": "TKT-A"}},
        {"name": "refund", "arguments": {"ticket_id": "TKT-A", "amount": 900, "reason": "late"}},
    ],
}


def create_apps() -> None:
    """An app from an earlier start stays as the user left it."""
    for name, its_tools in definitions.TOOLS.items():
        with sql.atomic():
            if App.objects.filter(name=name).exists():
                continue
            app = apps.create(name, by=_BY, keep_words=name == CHAT)
            if name == SUPPORT:
                registration.put(app, "refund", definitions.FIRST_REFUND, by=_BY)
            registration.put_all(app, list(its_tools.items()), by=_BY)
            records.add(app, _RECORDS.get(name, []), by=_BY)
            if name == CHAT:
                inbox = Subscription(
                    app=app, name="The manager", kinds=[HELD_CALL], recipients=[_MANAGER], details=True
                )
                subscriptions.save(inbox, {}, by=_BY)


def replay_unguarded_app() -> None:
    if App.objects.filter(name=UNGUARDED).exists():
        return
    with TemporaryDirectory() as directory:
        shop_log.write_to(Path(directory))
        quietly = {"app": UNGUARDED, "stdout": StringIO(), "stderr": StringIO()}
        call_command("replay", Path(directory, shop_log.LOG), adopt=True, **quietly)
        call_command("loadowners", Path(directory, shop_log.OWNERS), **quietly)


def _new_password() -> str:
    password = secrets.token_hex(8)

    def work(change: Change) -> None:
        change.begin()
        user, created = User.objects.get_or_create(username=_USERNAME)
        user.is_active = user.is_staff = user.is_superuser = True
        user.email = _MANAGER
        user.set_password(password)
        user.save()
        change.record(None, "user_created" if created else "password_set", f"user {_USERNAME}")

    commit(_BY, work)
    return password


def welcome(url: str) -> str:
    """Makes a new password and key, since the earlier ones cannot be read back."""
    _, key = keys.create(apps.find(SUPPORT), by=_BY, scopes=SCOPES, label="Printed by the demo")
    headers = f"-H 'Authorization: Bearer {key}' -H 'Content-Type: application/json'"
    return (
        "\nThe fcaudit demo is ready. Stop it with Ctrl-C.\n\n"
        f"  Admin:     {url}/admin/\n"
        f"  Username:  {_USERNAME}\n"
        f"  Password:  {_new_password()}\n"
        f"  API key:   {key}\n\n"
        "Propose two calls. The first runs, and the second is blocked:\n\n"
        f"curl -s {shlex.quote(url + '/api/v1/turns')} {headers} -d {shlex.quote(json.dumps(_FIRST_TURN))}\n"
    )


def add_reviewers_work() -> None:
    """Some triage, and report schedules with a report each. They have no recipients, so nothing is sent anywhere."""
    support, courses = apps.find(SUPPORT), apps.find(COURSES)
    if ReportSchedule.objects.filter(app__in=[support, courses]).exists():
        return
    rollup.count_all()
    commonest = Problem.objects.filter(app=support).order_by("-count")
    if first := commonest.filter(reason="out_of_range").first():
        triage.decide(first, "note", by=_BY, text="The description does not state the limit. Try adding it.")
    if first := commonest.filter(reason="wrong_type").last():
        triage.decide(first, "resolve", by=_BY, text="Added an example to the system prompt.")
    if first := commonest.filter(reason="tool_disabled").first():
        until = timezone.now() + timedelta(days=14)
        triage.decide(first, "mute", by=_BY, text="Switched off on purpose for two weeks.", until=until)
    for schedule in (
        ReportSchedule(app=courses, name="Weekly review", frequency="weekly", time_zone="America/New_York", hour=9),
        ReportSchedule(app=support, name="Morning digest", frequency="daily", time_zone="Europe/Berlin"),
    ):
        schedules.save(schedule, by=_BY)
        schedules.send_now(schedule, by=_BY)
