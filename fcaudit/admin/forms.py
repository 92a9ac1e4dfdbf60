"""What the editing pages share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse

from fcaudit.admin import access, once
from fcaudit.admin.site import site
from fcaudit.admin.stale import EditForm
from fcaudit.errors import RequestError
from fcaudit.models import App


def posted(request: HttpRequest) -> Any:
    return request.POST if request.method == "POST" else None


class AppForm(EditForm):
    """Begins with a choice among the user's apps."""

    app = forms.ModelChoiceField(App.objects.none(), to_field_name="name")

    def __init__(self, request: HttpRequest, **initial: Any) -> None:
        apps = access.chosen_apps(request)
        super().__init__(posted(request), initial={"app": apps[0].name if len(apps) == 1 else None, **initial})
        choice: Any = self.fields["app"]
        choice.queryset = access.scoped(request, App.objects.order_by("name"), "pk")


@contextmanager
def errors_into(form: forms.BaseForm) -> Iterator[None]:
    """What the registry refuses is shown on the form, which keeps what was typed."""
    try:
        yield
    except RequestError as error:
        form.add_error(None, error.message)


def form_page(request: HttpRequest, title: str, form: forms.BaseForm, button: str, lead: str = "") -> HttpResponse:
    return site.render(request, "fcaudit/form.html", title, form=form, button=button, lead=lead)


def secret_page(request: HttpRequest, title: str, secret: str, use: str, onward: str) -> HttpResponse:
    """The secret is kept in no session, cookie or address."""
    first = site.render(request, "fcaudit/secret.html", title, secret=secret, use=use, onward=onward)
    return once.SecretPage(first, afterwards=site.render(request, "fcaudit/secret.html", title, onward=onward))
