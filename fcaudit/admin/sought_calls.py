"""The calls behind the two figures for which the call list has no filter."""

from django.http import HttpRequest, HttpResponse

from fcaudit.admin import paging, selection
from fcaudit.admin.site import site
from fcaudit.models.fields import to_json
from fcaudit.review import counts, store, tallies


@site.page("missing-parameters/calls/", "calls_with_parameter")
def with_parameter(request: HttpRequest) -> HttpResponse:
    name = request.GET.get("name", "")
    if name == tallies.OTHER_PARAMETERS:
        return _listed(request, "Calls with undeclared arguments", paging.Condition("undeclared <> '[]'"))
    holds_it = paging.Condition(f"{store.FIND}(undeclared, %s) > 0", [to_json(name)])
    return _listed(request, f"Calls that sent {name}", holds_it)


@site.page("other-models/", "calls_of_other_models")
def of_other_models(request: HttpRequest) -> HttpResponse:
    if "unnamed" in request.GET:
        return _listed(request, "Calls with no model named", paging.Condition("model IS NULL"))
    named = paging.one_of("model", counts.models(app.pk for app in selection.read(request).apps))
    others = paging.Condition(f"model IS NOT NULL AND NOT {named.text}", named.parameters)
    return _listed(request, "Calls of other models", others)


def _listed(request: HttpRequest, title: str, condition: paging.Condition) -> HttpResponse:
    page = paging.page(request, selection.read(request).walk(condition, selection.PROPOSED), selection.listed())
    return site.render(request, "fcaudit/review/sought_calls.html", title, page=page)
