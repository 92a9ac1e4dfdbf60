"""The base of every model's pages: rows limited to the user's apps, and rights taken from the role."""

from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from fcaudit.admin import access
from fcaudit.admin.access import Role
from fcaudit.models import App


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
