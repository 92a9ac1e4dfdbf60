"""Fills the admin site. Only a server needs its pages, so Django does not look for them at start-up."""

from importlib import import_module

from django.contrib import admin

# Importing one of these modules adds its pages to the site.
PAGES = [
    "fcaudit.admin.preferences",
    "fcaudit.audit.pages",
    "fcaudit.ops.login.single_sign_on",
    "fcaudit.ops.login.users",
    "fcaudit.registry.apps_admin",
    "fcaudit.registry.keys_admin",
    "fcaudit.registry.owners.admin",
    "fcaudit.registry.upstreams_admin",
    "fcaudit.registry.tools.editor.pages",
    "fcaudit.registry.tools.editor.versions",
    "fcaudit.registry.tools.mcp_servers.pages",
    "fcaudit.review.alerts.pages",
    "fcaudit.review.calls.conversation",
    "fcaudit.review.calls.detail",
    "fcaudit.review.calls.lists",
    "fcaudit.review.calls.refused_turns",
    "fcaudit.review.counts.dashboard",
    "fcaudit.review.guards.pages",
    "fcaudit.review.problems.missing_parameters",
    "fcaudit.review.problems.name_pages",
    "fcaudit.review.problems.pages",
    "fcaudit.review.queues.claims",
    "fcaudit.review.queues.deciding",
    "fcaudit.review.queues.link_page",
    "fcaudit.review.queues.pages",
    "fcaudit.review.reports.pages",
    "fcaudit.review.search.page",
]


def load() -> None:
    admin.autodiscover()
    for module in PAGES:
        import_module(module)
