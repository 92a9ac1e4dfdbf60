from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.urls import include, path
from django.views import defaults
from django.views.generic import RedirectView
from drf_spectacular.views import SpectacularAPIView, SpectacularJSONAPIView, SpectacularSwaggerView

from fcaudit.admin import pages
from fcaudit.api import monitoring
from fcaudit.api.formats import error_answer
from fcaudit.api.mcp.app_view import METADATA_PATH, McpAppView, resource_metadata
from fcaudit.api.mcp.view import McpView
from fcaudit.api.proxy.view import ProxyView

pages.load()

urlpatterns = [
    path("api/v1/", include("fcaudit.api.urls")),
    path("api/schema", SpectacularJSONAPIView.as_view(), name="schema"),
    path("api/schema.yaml", SpectacularAPIView.as_view()),
    path("api/docs", SpectacularSwaggerView.as_view(url_name="schema")),
    path("metrics", monitoring.MetricsView.as_view(schema=None)),
    path("mcp", McpView.as_view(schema=None)),
    path("mcp/", McpView.as_view(schema=None)),
    path("mcp/<str:app>", McpAppView.as_view(schema=None)),
    path(f"{METADATA_PATH}/<str:app>", resource_metadata),
    path("proxy/<str:name>/<path:rest>", ProxyView.as_view(schema=None)),
    path("healthz", monitoring.ready),
    path("livez", monitoring.alive),
    path("admin/", admin.site.urls),
    path("", RedirectView.as_view(url="/admin/")),
]


def _for_programs(request: HttpRequest) -> bool:
    return request.path.startswith(("/api/", "/mcp", "/metrics", "/proxy/"))


def handler400(request: HttpRequest, exception: Exception) -> HttpResponse:
    if _for_programs(request):
        return error_answer(400, "invalid_request", "The request's host or query string is not acceptable.")
    return defaults.bad_request(request, exception)


def handler404(request: HttpRequest, exception: Exception) -> HttpResponse:
    if _for_programs(request):
        return error_answer(
            404, "not_found", "There is no such route. They are listed at /api/docs, and none ends in /."
        )
    return defaults.page_not_found(request, exception)


def handler500(request: HttpRequest) -> HttpResponse:
    if _for_programs(request):
        return error_answer(
            500, "internal_error", "fcaudit broke. A turn may exist: retry with the same Idempotency-Key."
        )
    return defaults.server_error(request)
