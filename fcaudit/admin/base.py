"""The base of every model's pages: rows limited to the user's apps, and rights taken from the role."""

from contextlib import nullcontext
from typing import Any

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect

from fcaudit.admin import access
from fcaudit.admin.access import Role
from fcaudit.db import sql
from fcaudit.models import App


def _writing(request: HttpRequest) -> Any:
    """Django's own transaction would take SQLite's lock before the writers' queue, and could deadlock with it."""
    return sql.atomic() if request.method == "POST" else nullcontext()


class AppFilter(admin.SimpleListFilter):
    """`?app=NAME`, offering only the user's apps."""

    title = parameter_name = "app"

    def __init__(self, request: HttpRequest, params: Any, model: Any, model_admin: Any) -> None:
        super().__init__(request, params, model, model_admin)
        self.app_field = model_admin.app_field

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(app.name, app.name) for app in access.apps(request)]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset.filter(**{f"{self.app_field}__in": [app.pk for app in access.chosen_apps(request)]})


class ScopedAdmin(admin.ModelAdmin):
    """Register with `@admin.register(Model, site=site)`. Give each action `permissions=["change"]`."""

    # The path from the model to its app.
    app_field = "app"
    view_role = Role.VIEWER
    # The least role that may add and change. None makes the pages read-only.
    edit_role: Role | None = None
    deletable = False

    list_filter = [AppFilter]
    show_full_result_count = False
    show_facets = admin.ShowFacets.NEVER

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return access.scoped(request, super().get_queryset(request), self.app_field)

    def changeform_view(self, request: HttpRequest, *args: Any, **options: Any) -> Any:
        with _writing(request):
            return super().changeform_view(request, *args, **options)

    def delete_view(self, request: HttpRequest, object_id: str, extra_context: Any = None) -> HttpResponse:
        with _writing(request):
            return super().delete_view(request, object_id, extra_context)

    def formfield_for_foreignkey(self, db_field: Any, request: Any, **options: Any) -> Any:
        if db_field.related_model is App:
            options["queryset"] = access.scoped(request, App.objects.order_by("name"), "pk")
        return super().formfield_for_foreignkey(db_field, request, **options)

    def formfield_for_manytomany(self, db_field: Any, request: Any, **options: Any) -> Any:
        if db_field.related_model is App:
            options["queryset"] = access.scoped(request, App.objects.order_by("name"), "pk")
        return super().formfield_for_manytomany(db_field, request, **options)

    def lookup_allowed(self, lookup: str, value: Any, request: HttpRequest | None = None) -> bool:
        """Django would filter by any column, so a secret could be guessed a letter at a time."""
        names = (getattr(one, "parameter_name", one) for one in self.list_filter)
        return lookup in {f"{name}{suffix}" for name in names for suffix in ("", "__exact")}

    def has_module_permission(self, request: HttpRequest) -> bool:
        return access.has(request, self.view_role)

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return access.has(request, self.view_role)

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.edit_role is not None and access.has(request, self.edit_role)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return self.has_change_permission(request)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.deletable and self.has_change_permission(request)


class OwnPagesAdmin(ScopedAdmin):
    """Keeps Django's addresses, but draws the pages itself: Django's count every row, and save past the audit."""

    def list_page(self, request: HttpRequest) -> HttpResponse:
        raise NotImplementedError

    def row_page(self, request: HttpRequest, row: Any) -> HttpResponse:
        raise Http404

    def add_page(self, request: HttpRequest) -> HttpResponse:
        raise Http404

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        self._authorize(request, changes=request.method == "POST")
        return self.list_page(request)

    def add_view(self, request: HttpRequest, form_url: str = "", extra_context: Any = None) -> HttpResponse:
        self._authorize(request, changes=True)
        return self.add_page(request)

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: Any = None
    ) -> HttpResponse:
        self._authorize(request, changes=request.method == "POST")
        return self.row_page(request, self.find(request, object_id))

    def history_view(self, request: HttpRequest, object_id: str, extra_context: Any = None) -> HttpResponse:
        return redirect("admin:changes")

    def delete_view(self, request: HttpRequest, object_id: str, extra_context: Any = None) -> HttpResponse:
        raise PermissionDenied("Nothing here can be deleted, since the audit refers to it.")

    def find(self, request: HttpRequest, pk: str) -> Any:
        return access.find(request, self.model._default_manager.all(), pk, self.app_field)

    def _authorize(self, request: HttpRequest, *, changes: bool) -> None:
        access.require(request, self.view_role)
        if changes and self.edit_role is None:
            raise PermissionDenied("These records are read-only.")
        if changes and self.edit_role:
            access.require(request, self.edit_role)
