"""The form that sets up a scheduled report."""

import calendar
import re
from functools import cache
from typing import Any
from zoneinfo import available_timezones

from django import forms
from django.conf import settings
from django.core.validators import validate_email
from django.utils.timezone import get_current_timezone_name
from django.utils.translation import get_language
from django.utils.translation import gettext_lazy as _

from fcaudit.checks.definition import DefinitionError, parse_handler
from fcaudit.checks.jsontext import printable
from fcaudit.models import App, ReportSchedule
from fcaudit.models.fields import ID_LENGTH
from fcaudit.reasons import REASONS
from fcaudit.runners import hosts

_MOST_ITEMS = 50
_FILTERS = ("tools", "reasons", "models")


@cache
def time_zones() -> dict[str, str]:
    return {name.lower(): name for name in sorted(available_timezones() - {"localtime"})}


class _Items(forms.CharField):
    """A list, as people type or paste one."""

    def prepare_value(self, value: Any) -> Any:
        return ", ".join(value) if isinstance(value, list) else value

    def clean(self, value: Any) -> list[str]:
        items = list(dict.fromkeys(filter(None, map(str.strip, re.split(r"[,;\n]", super().clean(value))))))
        if len(items) > _MOST_ITEMS or any(printable(item, ID_LENGTH) != item for item in items):
            raise forms.ValidationError(f"Give at most {_MOST_ITEMS}, each of up to {ID_LENGTH} printable characters.")
        return items


class ScheduleForm(forms.Form):
    name = forms.CharField(max_length=100, initial="Rejected calls")
    app = forms.ChoiceField()
    frequency = forms.ChoiceField(choices=ReportSchedule.Frequency.choices, initial="daily")
    hour = forms.TypedChoiceField(
        choices=[(hour, f"{hour:02}:00") for hour in range(24)],
        coerce=int,
        initial=8,
        help_text="For daily and weekly.",
    )
    weekday = forms.TypedChoiceField(choices=list(enumerate(calendar.day_name)), coerce=int, help_text="For weekly.")
    time_zone = forms.CharField(initial=get_current_timezone_name, widget=forms.TextInput({"list": "time-zones"}))
    recipients = _Items(required=False, help_text="Email addresses, separated by commas.")
    language = forms.ChoiceField(
        label=_("Language of the emails"), choices=settings.LANGUAGES, initial=get_language, required=False
    )
    webhook_url = forms.CharField(
        label="Webhook",
        required=False,
        max_length=2000,
        help_text="Gets the figures as JSON, signed with the app's secret.",
    )
    tools = _Items(label="Only these tools", required=False, help_text="Separated by commas. Empty means all.")
    reasons = _Items(label="Only these reasons", required=False, help_text="Such as forbidden, cap_exceeded.")
    models = _Items(label="Only these models", required=False)
    send_empty = forms.BooleanField(label="Send when nothing was rejected", required=False, initial=True)
    enabled = forms.BooleanField(required=False, initial=True)

    def __init__(self, data: Any, schedule: ReportSchedule, apps: list[App], chosen_app: str | None) -> None:
        stored = vars(schedule) | schedule.filters | {"app": schedule.app.name} if schedule.pk else {"app": chosen_app}
        super().__init__(data, initial=stored, label_suffix="")
        self.schedule, self.apps = schedule, {app.name: app for app in apps}
        self.fields["app"] = forms.ChoiceField(choices=[(name, name) for name in self.apps], disabled=bool(schedule.pk))

    def clean_name(self) -> str:
        return printable(self.cleaned_data["name"], 100)

    def clean_time_zone(self) -> str:
        if not (zone := time_zones().get(self.cleaned_data["time_zone"].lower().replace(" ", "_"))):
            raise forms.ValidationError("Give a time zone by name, such as UTC or Europe/Berlin.")
        return zone

    def clean_language(self) -> str:
        return self.cleaned_data["language"] or self.schedule.language

    def clean_recipients(self) -> list[str]:
        for address in self.cleaned_data["recipients"]:
            try:
                validate_email(address)
            except forms.ValidationError:
                raise forms.ValidationError(f"{address} is not an email address.") from None
        return self.cleaned_data["recipients"]

    def clean_reasons(self) -> list[str]:
        reasons = [reason.lower() for reason in self.cleaned_data["reasons"]]
        known = [name for name, reason in REASONS.items() if reason.stage and name != "approval_required"]
        if unknown := [reason for reason in reasons if reason not in known]:
            raise forms.ValidationError(f"No call is rejected as {unknown[0]}. The reasons are: {', '.join(known)}.")
        return reasons

    def clean_webhook_url(self) -> str:
        if url := self.cleaned_data["webhook_url"]:
            try:
                parse_handler({"type": "http", "url": url})
            except DefinitionError:
                raise forms.ValidationError("Give an http or https address, with no user name or password.") from None
            if not hosts.is_allowed(url):
                raise forms.ValidationError(
                    "Its host is not in FCAUDIT_ALLOWED_TOOL_HOSTS, so nothing can be sent to it."
                )
        return url

    def filled(self) -> ReportSchedule:
        values = dict(self.cleaned_data)
        values["filters"] = {name: values.pop(name) for name in _FILTERS}
        values["app"] = self.apps[values["app"]]
        for name, value in values.items():
            setattr(self.schedule, name, value)
        return self.schedule
