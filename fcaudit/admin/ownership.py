"""Ownership records."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from django.views.decorators.http import require_POST

from fcaudit.admin import access, links, paging, strays
from fcaudit.admin.access import Role
from fcaudit.admin.base import ScopedAdmin
from fcaudit.admin.forms import AppForm, errors_into, form_page
from fcaudit.admin.site import Entry, link, site
from fcaudit.models import Ownership, Resolver
from fcaudit.models.fields import ID_LENGTH
from fcaudit.registry import ownership
from fcaudit.registry.ownership import Record
from fcaudit.review.filters import as_meant, is_stored_in


class RecordForm(AppForm):
    resource_type = forms.CharField(
        label=gettext_lazy("Resource type"),
        max_length=ID_LENGTH,
        help_text=gettext_lazy("As a tool's resources name it, such as ticket."),
    )
    resource_id = forms.CharField(label=gettext_lazy("Resource id"), max_length=ID_LENGTH)
    owner = forms.CharField(
        label=gettext_lazy("Owner"), max_length=ID_LENGTH, help_text=gettext_lazy("An actor, or * for everyone.")
    )


@admin.register(Ownership, site=site)
class OwnershipAdmin(ScopedAdmin):
    edit_role = Role.OPERATOR

    def list_page(self, request: HttpRequest) -> HttpResponse:
        apps = access.chosen_apps(request)
        records = Ownership.objects.filter(app__in=apps)
        given = {name: as_meant(request.GET.get(name, ""), is_stored_in(records, name)) for name in Record._fields}
        filters = {name: value for name, value in given.items() if value}
        if "resource_type" in filters:
            strays.warn_of_types(request, apps, [filters["resource_type"]])
        page = _page(request, [app.pk for app in apps], Ownership.objects.filter(**filters))
        context: dict[str, Any] = {"page": page, "filters": filters, "resolvers": Resolver.objects.filter(app__in=apps)}
        return site.render(request, "fcaudit/ownership.html", _("Ownership"), **context)

    def row_page(self, request: HttpRequest, row: Ownership) -> HttpResponse:
        return redirect(_of_resource(row.app.name, row.resource_id))

    def add_page(self, request: HttpRequest) -> HttpResponse:
        form = RecordForm(request)
        if form.is_valid():
            with errors_into(form):
                app = form.cleaned_data["app"]
                record = Record(*(form.cleaned_data[name] for name in Record._fields))
                ownership.add(app, [record], by=access.by(request))
                messages.success(request, _("The record is in force."))
                strays.warn_of_types(request, [app], [record.resource_type])
                return redirect(_of_resource(app.name, record.resource_id))
        return form_page(request, _("New ownership record"), form, _("Add"), _("To add many, use fcaudit loadowners."))


@site.page("fcaudit/ownership/<int:record_id>/revoke/", "ownership_revoke", role=Role.OPERATOR)
@require_POST
def revoke(request: HttpRequest, record_id: int) -> HttpResponse:
    row = access.find(request, Ownership.objects.all(), record_id)
    named = {"type": row.resource_type, "id": row.resource_id, "owner": row.owner}
    if row.revoked_at:
        messages.warning(request, _("The record that %(owner)s owns %(type)s %(id)s had been revoked already.") % named)
    else:
        ownership.revoke(row.app, [Record(row.resource_type, row.resource_id, row.owner)], by=access.by(request))
        messages.success(request, _("The record that %(owner)s owns %(type)s %(id)s is revoked.") % named)
    return redirect(links.back(request) or _of_resource(row.app.name, row.resource_id))


def _page(request: HttpRequest, apps: list[int], records: QuerySet[Ownership]) -> paging.Page:
    """By app and id, which is the order of the table's index."""
    records, limit = records.order_by("app", "resource_id", "resource_type", "owner"), paging.PAGE_SIZE + 1
    rows: list[Ownership] = []
    if (cursor := paging.cursor(request, Ownership)) is not None:
        last = access.find(request, Ownership.objects.all(), cursor)
        later = Q(resource_id__gt=last.resource_id) | Q(resource_type__gt=last.resource_type)
        later |= Q(resource_type=last.resource_type, owner__gt=last.owner)
        rows += records.filter(later, app=last.app, resource_id__gte=last.resource_id)[:limit]
        apps = [app for app in apps if app > last.app.pk]
    return paging.page_of([*rows, *records.filter(app__in=apps)[:limit]])


def _of_resource(app: str, resource_id: str) -> str:
    return link("fcaudit_ownership_changelist", app=app, resource_id=resource_id)


site.add_entry(Entry("Set-up", 20, gettext_lazy("Ownership")), "fcaudit_ownership_changelist")
