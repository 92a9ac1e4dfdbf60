"""The admin site: its pages, its navigation, and what is done around every view.

A module adds a page like this, and is then listed in `fcaudit/admin/pages.py`:

    @site.page("problems/", "problems", nav=Entry("Review", 20, gettext_lazy("Problems")))
    def problems(request):
        return site.render(request, "fcaudit/problems/list.html", _("Problems"), apps=access.chosen_apps(request))

Its URL is `admin:problems`. The page at "" with the name "index" is the home page. Templates extend
`admin/base_site.html`. Scripts must be static files: the content security policy refuses inline ones.
"""

import re
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlencode

from django.conf import settings
from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect
from django.template.loader import render_to_string
from django.urls import URLPattern, path, reverse
from django.utils.cache import add_never_cache_headers
from django.utils.functional import Promise
from django.utils.translation import gettext as _
from django.utils.translation import gettext_noop
from django.views.decorators.cache import never_cache

from fcaudit.admin import access, repeats, typed, vocabulary
from fcaudit.admin.access import Role
from fcaudit.errors import RequestError
from fcaudit.ops.login import throttle
from fcaudit.policy.jsontext.text import storable

View = TypeVar("View", bound=Callable[..., Any])

SECTIONS = (gettext_noop("Review"), gettext_noop("Queues"), gettext_noop("Log"), gettext_noop("Set-up"))
_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)


class NavEntry(NamedTuple):
    """A link in the navigation. `badge` gives a short text, such as a count; it runs on every page."""

    section: str
    order: int
    label: str | Promise
    badge: Callable[[HttpRequest], str] | None = None


def link(name: str, *args: Any, **query: Any) -> str:
    """The URL of an admin page. Parameters that are None or empty are left out."""
    given = urlencode({key: value for key, value in query.items() if value not in (None, "")})
    return reverse(f"admin:{name}", args=args) + (f"?{given}" if given else "")


class Site(admin.AdminSite):
    site_header = site_title = "fcaudit"
    site_url = None
    enable_nav_sidebar = False
    login_form = throttle.LoginForm
    login_template = "fcaudit/login/login.html"

    def __init__(self) -> None:
        super().__init__(name="admin")
        self._pages: list[URLPattern] = []
        self._entries: list[tuple[NavEntry, str, Role]] = []

    def page(
        self, route: str, name: str, *, role: Role = Role.VIEWER, nav: NavEntry | None = None
    ) -> Callable[[View], View]:
        """Serve a view under /admin/ to users with at least this role. The view still scopes its rows by app."""

        def register(view: View) -> View:
            def checked(request: HttpRequest, **arguments: Any) -> Any:
                access.require(request, role)
                return view(request, **arguments)

            self._pages.append(path(route, self.admin_view(checked), name=name))
            if nav:
                self.add_entry(nav, name, role)
            return view

        return register

    def open_page(self, route: str, name: str) -> Callable[[View], View]:
        """Serve a view under /admin/ to anyone, logged in or not."""

        def register(view: View) -> View:
            @wraps(view)
            def guarded(request: HttpRequest) -> HttpResponse:
                response = self._with_error_pages(request, partial(view, request))
                response["Content-Security-Policy"] = _POLICY
                return response

            self._pages.append(path(route, never_cache(guarded), name=name))
            return view

        return register

    def add_entry(self, entry: NavEntry, url_name: str, role: Role = Role.VIEWER) -> None:
        self._entries.append((entry, url_name, role))
        self._entries.sort(key=lambda item: (SECTIONS.index(item[0].section), item[0].order))

    def render(
        self, request: HttpRequest, template: str, title: str, /, *, http_status: int = 200, **context: Any
    ) -> HttpResponse:
        request.current_app = self.name
        context = {**self.each_context(request), "title": title, **context}
        # A lone surrogate anywhere in the page would make it impossible to encode.
        return HttpResponse(storable(render_to_string(template, context, request)), status=http_status)

    def login(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        if settings.FCAUDIT_PASSWORD_LOGIN or request.method in ("GET", "HEAD"):
            ways_in = {"has_sso": bool(settings.FCAUDIT_OIDC), "password_login": settings.FCAUDIT_PASSWORD_LOGIN}
            response = super().login(request, ways_in | (extra_context or {}))
        else:
            response = self._error(request, 403, _("Not allowed"), _("Passwords are switched off. Use single sign-on."))
        if throttle.refused(request):
            response.status_code, response["Retry-After"] = 429, throttle.WINDOW_S
        response["Content-Security-Policy"] = _POLICY
        return response

    def get_urls(self) -> list[Any]:
        # Django's "view on site" address would tell any user whether a row of any app exists.
        return [*self._pages, *(url for url in super().get_urls() if getattr(url, "name", "") != "view_on_site")]

    def each_context(self, request: HttpRequest) -> dict[str, Any]:
        role = access.role(request)
        return super().each_context(request) | {
            "navigation": self._navigation(request),
            "visible_apps": access.apps(request),
            "app_names": {app.pk: app.name for app in access.apps(request)},
            "role": vocabulary.word(role.name.lower()) if role else _("no role"),
            # The template calls these two, on the pages that need them.
            "uses_password": partial(access.uses_password, request.user),
            "last_event": repeats.last_event,
            "may_review": role >= Role.REVIEWER,
            "may_operate": role >= Role.OPERATOR,
        }

    def _navigation(self, request: HttpRequest) -> list[dict[str, Any]]:
        """The navigation's links. Each keeps `?app=`, so the chosen app stays chosen from page to page."""
        chosen = next((app.name for app in access.apps(request) if app.name == request.GET.get("app")), None)
        shown = [(entry, name) for entry, name, role in self._entries if access.has(request, role)]
        paths = [link(name) for _, name in shown]
        here = max((one for one in paths if request.path.startswith(one)), key=len, default=None)
        if here == link("index") != request.path:
            here = None
        return [
            {
                "section": _(entry.section),
                "label": entry.label,
                "url": link(name, app=chosen),
                "current": entry_path == here,
                "badge": entry.badge(request) if entry.badge else "",
            }
            for (entry, name), entry_path in zip(shown, paths, strict=True)
        ]

    def get_app_list(self, request: HttpRequest, app_label: str | None = None) -> list[Any]:
        """Django's list of models is not shown, since we have our own navigation."""
        return []

    def app_index(self, request: HttpRequest, app_label: str, extra_context: Any = None) -> Any:
        return redirect("admin:index")

    def admin_view(self, view: Any, cacheable: bool = False) -> Any:
        @wraps(view)
        def guarded(request: HttpRequest, *args: Any, **arguments: Any) -> Any:
            # PostgreSQL refuses to compare text that holds NUL.
            request.GET = _storable(request.GET)  # type: ignore[assignment]
            response = self._with_error_pages(request, partial(view, request, *args, **arguments))
            response.setdefault("Content-Security-Policy", _POLICY)
            if request.method == "POST" and response.status_code == 200:
                # Let the Back button restore a preview and its draft. A page that shows a new secret has already
                # forbidden caching.
                response.setdefault("Cache-Control", "private, no-cache")
            elif not cacheable:
                add_never_cache_headers(response)
            return response

        with_login = super().admin_view(guarded, cacheable=True)

        @wraps(with_login)
        def outermost(request: HttpRequest, *args: Any, **arguments: Any) -> Any:
            # Django would send it to the login page, and drop what was typed.
            if typed.is_from_a_page(request) and not self.has_permission(request):
                return stale_login(request)
            return with_login(request, *args, **arguments)

        return outermost

    def _with_error_pages(self, request: HttpRequest, view: Callable[[], Any]) -> Any:
        try:
            if "\0" in request.path:
                raise Http404
            return view()
        except Http404 as error:
            return self._error(request, 404, _("Not found"), str(error) or _("There is no such page."))
        except PermissionDenied as error:
            return self._error(request, 403, _("Not allowed"), str(error) or _("Your role does not allow this."))
        except RequestError as error:
            return self._error(request, error.status, _("That did not work"), error.message)

    def _error(self, request: HttpRequest, status: int, title: str, message: str) -> HttpResponse:
        context: dict[str, Any] = {"message": storable(message), "typed": typed.of(request)}
        return self.render(request, "fcaudit/error.html", title, http_status=status, **context)


def _storable(query: QueryDict) -> QueryDict:
    cleaned = QueryDict(mutable=True)
    for name, values in query.lists():
        cleaned.setlist(storable(name), [storable(value) for value in values])
    return cleaned


site = Site()


@never_cache
def stale_login(request: HttpRequest, reason: str = "") -> HttpResponse:
    """The page for a form that was sent after its login ended, or that fails the CSRF check.

    It gives back what was typed.
    """
    # Only the path of the page that held the form is taken, so the link cannot lead to another site.
    came_from = re.sub(r"^https?://[^/]*", "", request.headers.get("Referer", ""))
    is_page = came_from.startswith(link("index")) and not came_from.startswith((link("login"), link("logout")))
    onward = came_from if is_page else link("index")
    response = site.render(
        request,
        "fcaudit/login/stale_login.html",
        _("This page had expired"),
        http_status=403,
        message=_("Nothing was changed. You logged in or out after you opened the page, or your login ran out."),
        typed=typed.of(request),
        onward=onward if site.has_permission(request) else link("login", next=onward),
    )
    response["Content-Security-Policy"] = _POLICY
    return response


def default_site() -> Site:
    return site
