"""Size limits and strict serializers for request bodies.

DRF's own fields convert what they are given, so that the text "false" passes for a boolean. These refuse it.
"""

from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import Any

from django.core.validators import MaxLengthValidator
from rest_framework import serializers
from rest_framework.settings import api_settings

from fcaudit.errors import RequestError, TooLarge
from fcaudit.models.fields import ID_LENGTH
from fcaudit.policy.jsontext import Location, has_more_values, location_text, printable

LARGEST_BODY = 2 * 2**20
# A request to a model holds its whole context, and images.
LARGEST_PROXIED_BODY = 64 * 2**20
# These routes take all of an app's tools at once.
CATALOGUE_ROUTES = ("/api/v1/tools/import", "/api/v1/tool-sync", "/api/v1/tool-file")
LARGEST_CATALOGUE = 64 * 2**20
# Once read, a small value takes thirty times the memory of its text, so a limit on bytes alone is not enough.
MOST_VALUES = 250_000
MOST_PROXIED_VALUES = 1_000_000
MOST_CATALOGUE_VALUES = 2_000_000
_MOST_FAULTS_NAMED = 5


def limit_values(body: bytes, most: int) -> None:
    if has_more_values(body, most):
        raise TooLarge(f"The body holds more than {most:,} JSON values.")


class StrictCharField(serializers.CharField):
    """A string, with its spaces."""

    def __init__(self, *, allow_blank: bool = True, **options: Any) -> None:
        super().__init__(allow_blank=allow_blank, trim_whitespace=False, **options)
        # `jsontext.describe_unsafe_value` looks for NUL and lone surrogates in the whole body, where they are not
        # allowed.
        self.validators = [check for check in self.validators if isinstance(check, MaxLengthValidator)]

    def to_internal_value(self, data: Any) -> str:
        if not isinstance(data, str):
            self.fail("invalid")
        return data


class IdField(StrictCharField):
    """An id of the app's own. An integer stands for its digits."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_blank=False, max_length=ID_LENGTH, **options)

    def to_internal_value(self, data: Any) -> str:
        return str(data) if type(data) is int else super().to_internal_value(data)


class StrictFloatField(serializers.FloatField):
    def to_internal_value(self, data: Any) -> float:
        if isinstance(data, bool | str):
            self.fail("invalid")
        return super().to_internal_value(data)


class StrictBooleanField(serializers.BooleanField):
    def to_internal_value(self, data: Any) -> bool:
        if not isinstance(data, bool):
            self.fail("invalid")
        return data


class BoundedListField(serializers.ListField):
    """Its length is checked before its items, so that a list which is far too long costs nothing."""

    def to_internal_value(self, data: Any) -> list[Any]:
        if isinstance(data, list):
            self.run_validators(data)
        return super().to_internal_value(data)


class AnyJsonField(serializers.JSONField):
    """Any value, null included, untouched: it may hold the markers that `jsontext.loads` leaves."""

    def validate_empty_values(self, data: Any) -> tuple[bool, Any]:
        return (True, None) if data is None else super().validate_empty_values(data)

    def to_internal_value(self, data: Any) -> Any:
        return data


class StrictSerializer(serializers.Serializer):
    """Refuses unknown fields: a misspelt `allowed_tools` must not switch a check off."""

    def to_internal_value(self, data: Any) -> Any:
        if isinstance(data, dict) and not data.keys() <= self.fields.keys():
            unknown = islice((name for name in data if name not in self.fields), _MOST_FAULTS_NAMED)
            raise serializers.ValidationError({name: ["There is no such field."] for name in unknown})
        return super().to_internal_value(data)


def read(serializer_class: type[StrictSerializer], body: Any) -> Any:
    """The validated data. Raises RequestError, naming the fields that are wrong."""
    if not isinstance(body, dict):
        raise RequestError("The body must be a JSON object.")
    try:
        return _shared(serializer_class).run_validation(body)
    except serializers.ValidationError as invalid:
        raise RequestError(describe(invalid)) from None


def write(serializer_class: type[serializers.Serializer], value: Any) -> Any:
    """The value as a response shows it."""
    return _shared(serializer_class).to_representation(value)


@cache
def _shared(serializer_class: type[serializers.Serializer]) -> serializers.Serializer:
    # A new serializer copies all its fields, which takes far longer than using it. Neither use keeps any state.
    return serializer_class()


def describe(invalid: serializers.ValidationError) -> str:
    """DRF's nested errors as sentences, such as "records[5].owner: This field is required."."""
    return " ".join(islice(_faults(invalid.detail, ()), _MOST_FAULTS_NAMED))


def _faults(detail: Any, location: Location) -> Iterator[str]:
    if isinstance(detail, dict):
        for step, inner in detail.items():
            yield from _faults(inner, location if step == api_settings.NON_FIELD_ERRORS_KEY else (*location, step))
        return
    field = printable(location_text(location), 200).removeprefix("$.")
    for message in detail:
        yield f"{field}: {printable(message, 200)}" if location else printable(message, 200)
