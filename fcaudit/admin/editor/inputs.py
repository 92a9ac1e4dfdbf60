"""Form fields that hold the values of a definition. Each tells a person's change from a browser's."""

import json
from collections.abc import Iterable
from typing import Any

from django import forms
from django.utils.translation import gettext, gettext_lazy

from fcaudit.checks import jsontext

_UNITS = {
    1: gettext_lazy("seconds"),
    60: gettext_lazy("minutes"),
    3600: gettext_lazy("hours"),
    86_400: gettext_lazy("days"),
}


def code_box(rows: int, **attributes: str) -> forms.Textarea:
    return forms.Textarea({"rows": rows, "class": "code", "spellcheck": "false", **attributes})


def json_object(text: str) -> dict[str, Any]:
    try:
        value = jsontext.loads(text)
    except jsontext.JsonError as error:
        raise forms.ValidationError(gettext("This is not JSON: %(cause)s") % {"cause": error}) from None
    if not isinstance(value, dict):
        raise forms.ValidationError(gettext("This should be a JSON object, in braces."))
    if fault := jsontext.envelope_fault(value):
        raise forms.ValidationError(fault)
    return value


class Text(forms.CharField):
    """A browser drops the line breaks of a one-line box, and rewrites those of a larger one."""

    def to_python(self, value: Any) -> str:
        line_break = "\n" if isinstance(self.widget, forms.Textarea) else ""
        return (super().to_python(value) or "").replace("\r\n", "\n").replace("\r", "\n").replace("\n", line_break)

    def has_changed(self, initial: Any, data: Any) -> bool:
        return self.to_python(initial) != self.to_python(data)


class JsonObject(forms.Field):
    def to_python(self, value: Any) -> dict[str, Any] | None:
        return json_object(value) if value and value.strip() else None

    def prepare_value(self, value: Any) -> Any:
        return value if isinstance(value, str | None) else json.dumps(value, indent=2, ensure_ascii=False)


class Number(forms.Field):
    """Read as JSON is, so that 40 stays whole and a large number keeps its digits."""

    widget = forms.TextInput({"inputmode": "decimal", "class": "short"})

    def to_python(self, value: Any) -> float | None:
        if not (value and value.strip()):
            return None
        try:
            number = jsontext.loads(value)
        except jsontext.JsonError:
            number = None
        if isinstance(number, bool) or not isinstance(number, int | float):
            raise forms.ValidationError(gettext("Enter a number, such as 40 or 12.5."))
        return number


class _AmountAndUnit(forms.MultiWidget):
    use_fieldset = False

    def __init__(self) -> None:
        super().__init__([Number().widget, forms.Select({"aria-label": gettext_lazy("Unit")}, list(_UNITS.items()))])

    def decompress(self, seconds: float | None) -> list[Any]:
        if not seconds:
            return [None, 3600]
        unit = max((unit for unit in _UNITS if seconds % unit == 0), default=1)
        return [seconds if unit == 1 else seconds // unit, unit]

    def id_for_label(self, id_: str) -> str:
        return f"{id_}_0"


class Seconds(forms.MultiValueField):
    """An amount and its unit."""

    widget = _AmountAndUnit

    def __init__(self, **options: Any) -> None:
        parts = [Number(), forms.TypedChoiceField(choices=_UNITS.items(), coerce=int)]
        super().__init__(parts, required=False, **options)

    def compress(self, parts: list[Any]) -> float | None:
        if not parts or parts[0] is None:
            return None
        amount, unit = parts[0], parts[1] or 1
        if amount <= 0:
            raise forms.ValidationError(gettext("Enter a time above zero."))
        # 1.1 hours is 3960 seconds, and not a float just beside it.
        return amount if unit == 1 else round(amount * unit, 6)

    def has_changed(self, initial: Any, data: Any) -> bool:
        try:
            return self.clean(data) != initial
        except forms.ValidationError:
            return True


def path_choices(chosen: Iterable[str | None], offered: Iterable[str]) -> list[tuple[str, str]]:
    """Those already chosen come first, since their order is part of a key. Any path that is chosen is listed."""
    kept = [path for path in chosen if path]
    paths = [*kept, *(path for path in offered if path not in kept)]
    return [(path, gettext("the user") if path == "actor" else path.removeprefix("$.")) for path in paths]
