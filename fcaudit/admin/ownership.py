"""Ownership records."""

from django import forms
from django.contrib import admin, messages
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

from fcaudit.admin import access, paging
from fcaudit.admin.access import Role
from fcaudit.admin.base import ScopedAdmin
from fcaudit.admin.forms import AppForm, errors_into, form_page
from fcaudit.admin.site import Entry, link, site
from fcaudit.models import Ownership, Resolver
from fcaudit.models.fields import ID_LENGTH
from fcaudit.registry import ownership
from fcaudit.registry.ownership import Record


class RecordForm(AppForm):
    resource_type = forms.CharField(max_length=ID_LENGTH, help_text="As a tool's resources name it, such as ticket.")
    resource_id = forms.CharField(max_length=ID_LENGTH)
    owner = forms.CharField(max_length=ID_LENGTH, help_text="An actor, or * for everyone.")


@admin.register(Ownership, site=site)
class OwnershipAdmin(ScopedAdmin):
    edit_role = Role.OPERATOR

    def list_page(self, request: HttpRequest) -> HttpResponse:
        apps = access.chosen_apps(request)
        filters = {name: request.GET[name] for name in Record._fields if request.GET.get(name)}
        page = _page(request, [app.pk for app in apps], Ownership.objects.filter(**filters))
        resolvers = Resolver.objects.filter(app__in=apps)
        return site.render(request, "fcaudit/ownership.html", "Ownership", page=page, resolvers=resolvers)

    def row_page(self, request: HttpRequest, row: Ownership) -> HttpResponse:
        return _to_resource(row.app.name, row.resource_id)

    def add_page(self, request: HttpRequest) -> HttpResponse:
        form = RecordForm(request)
        if form.is_valid():
            with errors_into(form):
                app = form.cleaned_data["app"]
                record = Record(*(form.cleaned_data[name] for name in Record._fields))
                ownership.add(app, [record], by=access.by(request))
                messages.success(request, "The record is in force.")
                return _to_resource(app.name, record.resource_id)
        return form_page(request, "New ownership record", form, "Add", "To add many, use fcaudit loadowners.")


@site.page("fcaudit/ownership/<int:record_id>/revoke/", "ownership_revoke", role=Role.OPERATOR)
@require_POST
def revoke(request: HttpRequest, record_id: int) -> HttpResponse:
    row = access.find(request, Ownership.objects.all(), record_id)
    ownership.revoke(row.app, [Record(row.resource_type, row.resource_id, row.owner)], by=access.by(request))
    messages.success(request, "The record is revoked.")
    return _to_resource(row.app.name, row.resource_id)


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


def _to_resource(app: str, resource_id: str) -> HttpResponse:
    return redirect(link("fcaudit_ownership_changelist", app=app, resource_id=resource_id))


site.add_entry(Entry("Set-up", 20, "Ownership"), "fcaudit_ownership_changelist")
