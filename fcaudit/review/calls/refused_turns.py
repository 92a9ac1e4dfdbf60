"""The page of refused turns.

A refused turn is a request that was itself invalid, so none of its calls was judged.
"""

from functools import reduce
from operator import or_

from django.db.models import Q, QuerySet, Value
from django.db.models.functions import Lower
from django.db.models.lookups import Exact
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from fcaudit.admin import paging
from fcaudit.admin.filters import AnyText, ListFilterSet
from fcaudit.admin.site import NavEntry, site
from fcaudit.models import Turn


def of_actors(names: list[str]) -> Q:
    """Matches these actors in any letter case, as a search does.

    The index `turn_refused_actor` is on this same expression.
    """
    return reduce(or_, (Q(Exact(Lower("actor"), Lower(Value(name)))) for name in names))


class RefusedTurnFilters(ListFilterSet):
    controls = ("actor",)

    actor = AnyText(label=gettext_lazy("Actor"), method="by_actor")

    class Meta:
        model = Turn
        fields = ()

    def by_actor(self, turns: QuerySet[Turn], name: str, actors: list[str]) -> QuerySet[Turn]:
        return turns.filter(of_actors(actors))


@site.page("refused/", "refused_turns", nav=NavEntry("Log", 20, gettext_lazy("Refused turns")))
def refused_turns(request: HttpRequest) -> HttpResponse:
    filters = RefusedTurnFilters.checked(request)
    if filters.given["actor"]:
        page = paging.plain_page(request, filters.qs.filter(refusal__isnull=False))
    else:
        # A queryset for several apps would sort all their refused turns to find one page.
        refused = [paging.Condition("refusal IS NOT NULL")]
        page = paging.page(request, paging.Walk(Turn, [app.pk for app in filters.apps], conditions=refused), filters.qs)
    return site.render(request, "fcaudit/calls/refused_turns.html", _("Refused turns"), page=page, filters=filters)
