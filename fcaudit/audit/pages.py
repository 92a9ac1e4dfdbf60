"""The admin's pages about the trail: the log of changes, the evidence, and exporting or erasing an actor."""

import json
from typing import Any

from django.contrib import messages
from django.db.models import Count, Min, Q, TextField
from django.db.models.functions import Substr
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.shortcuts import redirect
from django.utils.dateparse import parse_datetime
from django.utils.translation import gettext, gettext_lazy

from fcaudit.admin import access, paging
from fcaudit.admin.access import Role
from fcaudit.admin.site import NavEntry, link, site
from fcaudit.audit import guards, sealing, setting_changes, signing
from fcaudit.audit.actor_export import ActorExport
from fcaudit.audit.privacy import erasure
from fcaudit.errors import NotFound, RequestError
from fcaudit.models import App, Erasure, Event, Turn
from fcaudit.registry.tools.editor import change_log


@site.page("changes/", "changes", nav=NavEntry("Log", 30, gettext_lazy("Changes")))
def changes(request: HttpRequest) -> HttpResponse:
    apps, before = [app.pk for app in access.chosen_apps(request)], paging.cursor(request, Event)
    # An app may add a record for each thing that its users make, which buries the rest.
    wanted = "subject IS NOT NULL" + (" AND subject <> 'ownership'" if request.GET.get("hide") == "ownership" else "")
    walk = paging.Walk(Event, apps, conditions=[paging.Condition(wanted)])
    ids = walk.ids(paging.PAGE_SIZE + 1, before)
    if access.has(request, Role.SUPERUSER) and not request.GET.get("app"):
        # Changes to users belong to no app.
        appless = Event.objects.filter(Q(pk__lt=before) if before else Q(), app=None, subject__isnull=False)
        ids += appless.order_by("-app_id", "-pk").values_list("pk", flat=True)[: paging.PAGE_SIZE + 1]
    # One event can list 10,000 ownership records.
    brief = Event.objects.defer("data").annotate(details=Substr("data", 1, 2000, output_field=TextField()))
    events = brief.filter(pk__in=ids).order_by("-pk")[: paging.PAGE_SIZE + 1]
    page = paging.page_of(list(events))
    tools, settings = change_log.of(page.rows), setting_changes.of(page.rows)
    return site.render(
        request, "fcaudit/audit/changes.html", gettext("Changes"), page=page, tools=tools, settings=settings
    )


@site.page("changes/<int:event_id>/", "change")
def change(request: HttpRequest, event_id: int) -> HttpResponse:
    event = access.find(request, Event.objects.filter(subject__isnull=False), event_id)
    of_tool, setting = change_log.of([event]).get(event.pk), setting_changes.of([event]).get(event.pk)
    return site.render(
        request, "fcaudit/audit/change.html", gettext("Change"), event=event, change=of_tool, setting=setting
    )


_ERASURES_LISTED = 50


@site.page("evidence/", "evidence", nav=NavEntry("Log", 90, gettext_lazy("Evidence")))
def evidence(request: HttpRequest) -> HttpResponse:
    """It does not seal, so that a scheduler that has stopped shows here."""
    apps, checkpoint = access.chosen_apps(request), sealing.latest_checkpoint()
    # Grouped here, since a filter by app would lead the database away from the index of unsealed events.
    by_app = Event.objects.filter(seq=None).values_list("app").annotate(Count("id"), Min("at"))
    unsealed = [(count, oldest) for app_id, count, oldest in by_app if app_id in {app.pk for app in apps}]
    return site.render(
        request,
        "fcaudit/audit/evidence.html",
        gettext("Evidence"),
        apps=apps,
        checkpoint=checkpoint,
        sealed_at=checkpoint and parse_datetime(checkpoint["at"]),
        unsealed=sum(count for count, _ in unsealed),
        oldest_unsealed=min((oldest for _, oldest in unsealed), default=None),
        public_key=signing.public_key(),
        missing_guards=len(guards.missing()),
        erasures=Erasure.objects.filter(app__in=apps).select_related("app").order_by("-id")[:_ERASURES_LISTED],
    )


@site.page("evidence/checkpoint.json", "evidence_checkpoint")
def checkpoint_file(request: HttpRequest) -> HttpResponse:
    sealing.seal()
    if (checkpoint := sealing.latest_checkpoint()) is None:
        raise Http404(gettext("Nothing has been recorded yet, so there is no checkpoint."))
    return _download(f"fcaudit-checkpoint-{checkpoint['seq']}.json", "application/json", json.dumps(checkpoint))


@site.page("evidence/public-key.txt", "evidence_key")
def key_file(request: HttpRequest) -> HttpResponse:
    return _download("fcaudit-public-key.txt", "text/plain", signing.public_key())


def _download(name: str, content_type: str, text: str) -> HttpResponse:
    return HttpResponse(f"{text}\n", content_type, headers={"Content-Disposition": f'attachment; filename="{name}"'})


@site.page("conversation/<str:turn_id>/export/", "actor_export")
def export_actor(request: HttpRequest, turn_id: str) -> HttpResponseBase:
    """A turn stands for its actor, so that neither an access log nor the file's name keeps the id."""
    turn = access.find(request, Turn.objects.only("app", "actor"), turn_id)
    if request.method != "POST":
        # An export is recorded under the user's name, so a link that they merely open must not make one.
        return redirect("admin:conversation", turn.pk)
    if not turn.actor:
        raise NotFound(gettext("This turn names no actor, or has been erased. Nothing was exported."))
    export = ActorExport.begin(turn.app, turn.actor, by=access.by(request))
    headers = {"Content-Disposition": f'attachment; filename="fcaudit-actor-{turn.pk}.jsonl"'}
    return StreamingHttpResponse(export.lines(), content_type="application/x-ndjson", headers=headers)


@site.page("evidence/erase/", "evidence_erase", role=Role.OPERATOR)
def erase(request: HttpRequest) -> HttpResponse:
    """Shows what would go, then erases. The id travels in the body alone, so that no access log keeps it."""
    if request.method != "POST":
        return site.render(
            request, "fcaudit/audit/erase.html", gettext("Erase an actor"), apps=access.chosen_apps(request)
        )
    app, actor = _posted_app(request), request.POST.get("actor", "")
    if "confirmed" not in request.POST:
        return _preview(request, app, actor)
    try:
        done, tally = erasure.erase_actor(app, actor, by=access.by(request))
    except erasure.PaddedId:
        return _preview(request, app, actor)
    level = messages.SUCCESS if done.finished_at and not tally.found_nothing else messages.WARNING
    messages.add_message(request, level, " ".join(erasure.describe(done, tally)))
    return redirect(link("evidence"))


def _preview(request: HttpRequest, app: App, actor: str) -> HttpResponse:
    try:
        held = erasure.preview(app, actor)
    except RequestError as error:
        typed: dict[str, Any] = {"apps": access.apps(request), "app": app, "actor": actor, "error": error.message}
        return site.render(
            request, "fcaudit/audit/erase.html", gettext("Erase an actor"), http_status=error.status, **typed
        )
    found: dict[str, Any] = {"held": held, "nothing_held": erasure.is_empty(held), "trimmed": erasure.trimmed(actor)}
    return site.render(request, "fcaudit/audit/erase.html", gettext("Erase an actor"), app=app, actor=actor, **found)


def _posted_app(request: HttpRequest) -> App:
    for app in access.apps(request):
        if app.name == request.POST.get("app"):
            return app
    raise NotFound(gettext("There is no such app, or it is not open to you."))
