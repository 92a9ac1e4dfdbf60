from django.contrib import admin

from fcaudit.admin.base import ScopedAdmin
from fcaudit.admin.site import Entry, site
from fcaudit.models import Call, Tool


@admin.register(Call, site=site)
class CallAdmin(ScopedAdmin):
    list_display = ["created_at", "tool", "status", "reason", "actor"]
    list_filter = [*ScopedAdmin.list_filter, "status", "reason"]
    fields = ["tool", "status", "reason"]


@admin.register(Tool, site=site)
class ToolAdmin(ScopedAdmin):
    list_display = ["name", "app"]


site.add_entry(Entry("Log", 10, "Calls"), "fcaudit_call_changelist")
site.add_entry(Entry("Set-up", 10, "Tools"), "fcaudit_tool_changelist")
