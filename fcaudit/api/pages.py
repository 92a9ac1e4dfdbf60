"""Filtering a list, and paging through it newest first."""

from collections.abc import Callable
from typing import Any
from urllib.parse import urlencode

import django_filters
from django import forms
from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from drf_spectacular.utils import OpenApiParameter
from rest_framework.request import Request

from fcaudit.checks.jsontext import printable
from fcaudit.errors import RequestError


class Exact(django_filters.CharFilter):
    """Ids compare as exact text, so spaces count."""

    def __init__(self, **options: Any) -> None:
        super().__init__(strip=False, **options)


class _PageForm(forms.Form):
    limit = forms.IntegerField(min_value=1, max_value=500, required=False)
    cursor = forms.CharField(required=False)


def parameters(filters: type[django_filters.FilterSet]) -> tuple[OpenApiParameter, ...]:
    named = (OpenApiParameter(name, str) for name in [*filters.base_filters, "cursor"])
    return (*named, OpenApiParameter("limit", int, description="1 to 500; 100 by default."))


def page(
    request: Request, filters: type[django_filters.FilterSet], rows: QuerySet[Any], render: Callable[[list[Any]], Any]
) -> dict[str, Any]:
    query = request.query_params
    known = [*filters.base_filters, *_PageForm.base_fields]
    for name in query:
        # Ignoring a misspelt filter would pass everything off as a match.
        if name not in known:
            raise RequestError(f"'{printable(name, 40)}' is not a parameter here. Use: {', '.join(known)}.")
    chosen, paging = filters(query, rows), _PageForm(query)
    for form in (chosen.form, paging):
        for name, messages in form.errors.items():
            raise RequestError(f"{name}: {printable(str(messages[0]), 200)}")
    rows, limit = chosen.qs.order_by("-pk"), paging.cleaned_data["limit"] or 100
    if cursor := paging.cleaned_data["cursor"]:
        try:
            rows = rows.filter(pk__lt=cursor)
        except (ValidationError, ValueError):
            raise RequestError("cursor: it is not one that this route gave.") from None
    found = list(rows[: limit + 1])
    following = None
    if len(found) > limit:
        onward = urlencode(query.dict() | {"cursor": str(found[limit - 1].pk)})
        following = request.build_absolute_uri(f"{request.path}?{onward}")
    return {"results": render(found[:limit]), "next": following}
