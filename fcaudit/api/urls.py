from django.urls import path

from fcaudit.api import calls, held, monitoring, ownership, tools, turns

urlpatterns = [
    path("turns", turns.TurnCreateView.as_view()),
    path("turns/<str:id>", turns.TurnDetailView.as_view()),
    path("calls", calls.CallListView.as_view()),
    path("calls/<str:id>", calls.CallDetailView.as_view()),
    path("calls/<str:id>/outcome", calls.CallOutcomeView.as_view()),
    path("calls/<str:id>/decision", calls.CallDecisionView.as_view()),
    path("calls/<str:id>/confirmation", calls.CallConfirmationView.as_view()),
    path("held", held.HeldListView.as_view()),
    path("events", monitoring.EventListView.as_view()),
    path("metrics", monitoring.MetricsView.as_view()),
    path("tools", tools.ToolListView.as_view()),
    path("tools/import", tools.ToolImportView.as_view(), {"name": "import"}),
    path("tools/<str:name>", tools.ToolDetailView.as_view()),
    path("tool-sync", tools.ToolSyncView.as_view()),
    path("tool-file", tools.ToolFileView.as_view()),
    path("ownership", ownership.OwnershipListView.as_view()),
    path("ownership/revoke", ownership.OwnershipRevokeView.as_view()),
    path("resolvers/<str:type>", ownership.ResolverDetailView.as_view()),
    path("upstreams/<str:name>", tools.UpstreamDetailView.as_view()),
    path("unknown-names", monitoring.UnknownNamesView.as_view()),
]
