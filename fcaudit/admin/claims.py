"""Idempotency keys: the writes that cannot run again, and releasing one."""

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils import timezone

from fcaudit.admin import call_list, links, paging, selection
from fcaudit.admin.base import ScopedAdmin
from fcaudit.admin.site import Entry, site
from fcaudit.models import Claim, Tool

_HOLDS_A_KEY = paging.Condition("(SELECT 1 FROM fcaudit_claim WHERE call_id = fcaudit_call.id LIMIT 1) = 1")


@admin.register(Claim, site=site)
class ClaimAdmin(ScopedAdmin):
    def list_page(self, request: HttpRequest) -> HttpResponse:
        """A key is stored as a digest, so it is found by the call that holds it."""
        chosen = selection.read(request)
        writes = chosen if "tool" in chosen.wanted else chosen.having(tool=_writing_tools(chosen))
        page = paging.page(request, writes.walk(_HOLDS_A_KEY), selection.listed())
        held = {claim.call_id: claim for claim in Claim.objects.filter(call__in=page.rows)}
        rows = [(call, held[call.pk]) for call in page.rows if call.pk in held]
        context = {"page": page, "rows": rows, "now": timezone.now(), **call_list.filter_bar(request, chosen)}
        return site.render(request, "fcaudit/claims.html", "Idempotency keys", **context)

    def row_page(self, request: HttpRequest, claim: Claim) -> HttpResponse:
        return redirect(links.call(claim.call_id))


def _writing_tools(chosen: selection.Selection) -> list[str]:
    """Walking their calls alone passes over the reads, which hold no key and are most of the table."""
    tools = Tool.objects.filter(app__in=chosen.apps).values_list("name", "current__definition")
    return sorted({name for name, definition in tools if definition["effect"] == "write"})


site.add_entry(Entry("Set-up", 30, "Idempotency keys"), "fcaudit_claim_changelist")
