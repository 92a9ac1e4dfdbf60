"""The calls behind the two figures for which the call list has no filter."""

from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _

from fcaudit.admin import paging, selection
from fcaudit.admin.site import site
from fcaudit.db import sql
from fcaudit.models import MissingParameter
from fcaudit.review import counts, tallies

_UNDECLARED = "json_array_elements_text(undeclared::json) AS sent (value)" if sql.POSTGRES else "json_each(undeclared)"


@site.page("missing-parameters/calls/", "calls_with_parameter")
def with_parameter(request: HttpRequest) -> HttpResponse:
    name = request.GET.get("name", "")
    if name == tallies.OTHER_PARAMETERS:
        chosen = selection.read(request)
        own_rows = MissingParameter.objects.filter(app__in=chosen.apps, tool__in=chosen.wanted.get("tool", []))
        among, names = sql.among("value", own_rows.exclude(name=name).values_list("name", flat=True))
        title, test = _("Calls with other undeclared arguments"), f"NOT {among}"
    else:
        title, test, names = _("Calls that sent %(name)s") % {"name": name}, "value = %s", name
    sends_it = f"undeclared <> '[]' AND EXISTS (SELECT 1 FROM {_UNDECLARED} WHERE {test})"
    return _listed(request, title, paging.Condition(sends_it, [names]))


@site.page("other-models/", "calls_of_other_models")
def of_other_models(request: HttpRequest) -> HttpResponse:
    if "unnamed" in request.GET:
        return _listed(request, _("Calls with no model named"), paging.Condition("coalesce(model, '') = ''"))
    named = paging.one_of("model", counts.models(app.pk for app in selection.read(request).apps))
    others = paging.Condition(f"model <> '' AND NOT {named.text}", named.parameters)
    return _listed(request, _("Calls of other models"), others)


def _listed(request: HttpRequest, title: str, condition: paging.Condition) -> HttpResponse:
    page = paging.page(request, selection.read(request).walk(condition, selection.PROPOSED), selection.listed())
    return site.render(request, "fcaudit/review/sought_calls.html", title, page=page)
