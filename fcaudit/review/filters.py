"""The filters on calls that the API and the admin share."""

from datetime import UTC, datetime
from typing import Any

import django_filters
from django import forms
from django.core.validators import ProhibitNullCharactersValidator
from django.db.models import QuerySet

from fcaudit.checks.jsontext import printable
from fcaudit.core.ids import first_id_at
from fcaudit.models import Call, Status


class ValuesField(forms.Field):
    """A parameter's values as a list, each as exact text, so that spaces count."""

    widget = forms.MultipleHiddenInput

    def __init__(self, *, allowed: list[str] | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.allowed = allowed

    def to_python(self, value: str | list[str] | None) -> list[str]:
        values = [value] if isinstance(value, str) else value or []
        return list(dict.fromkeys(filter(None, values)))

    def validate(self, value: list[str]) -> None:
        for one in value:
            ProhibitNullCharactersValidator()(one)
            if self.allowed is not None and one not in self.allowed:
                raise forms.ValidationError(f"'{printable(one, 60)}' is not one of {', '.join(self.allowed)}.")


class MomentField(forms.DateTimeField):
    default_error_messages = {"invalid": "give a date or a time, such as 2026-03-01 or 2026-03-01T14:30Z."}

    def to_python(self, value: Any) -> datetime | None:
        try:
            moment = super().to_python(value)
            return moment and moment.astimezone(UTC)
        except OverflowError:
            raise forms.ValidationError(self.error_messages["invalid"]) from None


class AnyOfFilter(django_filters.CharFilter):
    field_class = ValuesField

    def __init__(self, **options: Any) -> None:
        super().__init__(lookup_expr="in", **options)


class MomentFilter(django_filters.DateTimeFilter):
    """Compares ids, since they sort by time and every index ends in the id."""

    field_class = MomentField

    def filter(self, qs: QuerySet[Call], value: datetime | None) -> QuerySet[Call]:
        return super().filter(qs, value and first_id_at(value))


class CallFilterSet(django_filters.FilterSet):
    status = AnyOfFilter(allowed=Status.values)
    reason = AnyOfFilter()
    tool = AnyOfFilter()
    actor = AnyOfFilter()
    conversation = AnyOfFilter()
    run = AnyOfFilter()
    model = AnyOfFilter()
    would_block = AnyOfFilter()
    since = MomentFilter("id", "gte")
    until = MomentFilter("id", "lt")
