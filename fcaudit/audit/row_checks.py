"""Checks calls, turns, tools and apps against the events that last changed them, to find rows edited by hand."""

from collections.abc import Iterator, Sequence
from typing import Any

from django.core.exceptions import ImproperlyConfigured

from fcaudit import vault
from fcaudit.audit import digests, inheritance, stored
from fcaudit.audit.digests import COVERED
from fcaudit.audit.proofs import Broken
from fcaudit.errors import Damaged
from fcaudit.models import App, Call, Event, Tool, ToolVersion, Turn


def faults(model: type[Call | Turn]) -> Iterator[Broken]:
    kind = model.__name__.lower()
    yield from _changed(model, kind)
    yield from _changed_between_events(kind)
    unrecorded = f"SELECT id FROM fcaudit_{kind} EXCEPT SELECT {kind}_id FROM fcaudit_event"
    for (row_id,) in stored.stream(unrecorded):
        yield Broken(None, f"{_name(kind, row_id)} has no event: it was inserted, or its events were deleted.")


def _name(kind: str, stored_id: object) -> str:
    return f"{kind.title()} {ascii(stored.id_text(stored_id))[1:-1]}"


def _record(seq: object) -> str:
    return "an unsealed record" if seq is None else f"record {seq}"


def _tag_left_by(mac: str) -> str:
    """SQL for the tag of the unexported columns, as an event left them. It needs the row's `inherited` state joined.

    An event of an earlier release has no tag, so the upgrade's list stands in.
    """
    return (
        f"CASE WHEN length({mac}) = {digests.TAGGED_MAC_LENGTH}"
        f" THEN substr({mac}, {digests.TAG_LENGTH + 1}, {digests.TAG_LENGTH})"
        f" WHEN inherited.row_id IS NULL THEN '{digests.EMPTY_TAG}' ELSE inherited.tag END"
    )


def _unexported_tag(model: type[Call | Turn], row_id: object, values: Sequence[Any]) -> str:
    named = zip(digests.UNEXPORTED[model], values, strict=True)
    read = [stored.json_value(value) if name == "freed_key" and value is not None else value for name, value in named]
    return digests.unexported_tag(stored.id_text(row_id), read)


def _changed(model: type[Call | Turn], kind: str) -> Iterator[Broken]:
    width = len(COVERED[model])
    query = (
        f"SELECT event.seq, event.{kind}_id, event.row_digest, {_tag_left_by('event.mac')},"
        f" {stored.columns((*COVERED[model], *digests.UNEXPORTED[model]), 'shown')}"
        f" FROM (SELECT max(id) AS id FROM fcaudit_event WHERE {kind}_id IS NOT NULL GROUP BY {kind}_id) AS latest"
        " JOIN fcaudit_event event ON event.id = latest.id"
        f" LEFT JOIN fcaudit_{kind} shown ON shown.id = event.{kind}_id"
        f" LEFT JOIN fcaudit_inheritedstate inherited ON inherited.row_id = event.{kind}_id"
    )
    for seq, row_id, recorded, tag, *row in stored.stream(query):
        if row[0] is None:
            yield Broken(seq, f"{_name(kind, row_id)}, of {_record(seq)}, is missing.")
        elif stored.row_digest(model, row[:width]) != recorded or tag != _unexported_tag(model, row_id, row[width:]):
            yield Broken(seq, f"{_name(kind, row_id)} is not as {_record(seq)}, its last event, left it.")


def _changed_between_events(kind: str) -> Iterator[Broken]:
    query = (
        f"SELECT seq, {kind}_id FROM (SELECT seq, {kind}_id, previous_digest, mac,"
        " lag(row_digest) OVER own AS left_as, lag(id) OVER own AS last_id, lag(mac) OVER own AS last_mac"
        f" FROM fcaudit_event WHERE {kind}_id IS NOT NULL"
        f" WINDOW own AS (PARTITION BY {kind}_id ORDER BY id)) AS history"
        f" LEFT JOIN fcaudit_inheritedstate inherited ON inherited.row_id = {kind}_id"
        " WHERE coalesce(previous_digest, '') <> coalesce(left_as, '')"
        f" OR (last_id IS NOT NULL AND length(mac) = {digests.TAGGED_MAC_LENGTH}"
        f" AND substr(mac, 1, {digests.TAG_LENGTH}) <> {_tag_left_by('last_mac')})"
    )
    for seq, row_id in stored.stream(query):
        cause = "the row was changed, or an event was deleted, copied or moved"
        yield Broken(seq, f"{_name(kind, row_id)} has a break in its history before {_record(seq)}: {cause}.")


def version_faults() -> Iterator[Broken]:
    """A version's digest holds its id, so a match also shows that calls still point at the version that judged them."""
    events = "SELECT row_digest, seq, app_id, subject FROM fcaudit_event WHERE kind = 'tool_saved'"
    saved = {row_digest: rest for row_digest, *rest in stored.stream(events)}
    query = (
        f"SELECT tool.app_id, tool.name, {stored.columns(COVERED[ToolVersion], 'shown')}"
        " FROM fcaudit_toolversion shown LEFT JOIN fcaudit_tool tool ON tool.id = shown.tool_id"
    )
    for app_id, name, *row in stored.stream(query):
        version = f"Version {row[2]!a} of tool {name!a} (tool version {row[0]})"
        seq, *owner = saved.pop(stored.row_digest(ToolVersion, row), [None])
        if not owner:
            yield Broken(None, f"{version} matches no record: it was changed or inserted.")
        elif owner != [app_id, f"tool {name}"]:
            yield Broken(seq, f"{version} has another name or app than in {_record(seq)}.")
    for seq, _, subject in saved.values():
        yield Broken(seq, f"The version of {subject!a} that {_record(seq)} saved was changed or deleted.")


_APP_COLUMNS = (
    "name",
    "max_rounds",
    "max_repairs",
    "retention_days",
    "oauth_issuer",
    "oauth_roles_claim",
    "oauth_rate_per_minute",
    "keep_words",
)


def app_faults() -> Iterator[Broken]:
    recorded: dict[int, dict[str, Any]] = {}
    for app_id, kind, data in _events("app_created", "app_changed").values_list("app", "kind", "data"):
        given = data if isinstance(data, dict) else {}
        values = given if kind == "app_created" else {name: new for name, (_, new) in given.items()}
        recorded.setdefault(app_id, {}).update(values)
    for app in App.objects.all():
        expected = {"keep_words": False} | recorded.pop(app.pk, {})
        if changed := [name for name in _APP_COLUMNS if getattr(app, name) != expected.get(name)]:
            yield Broken(None, f"App {app.name!a} is not as its events left it: {', '.join(changed)}.")
        try:
            vault.decrypt(app.encrypted_salt, "app salt", app.pk)
            vault.decrypt(app.encrypted_signing_secret, "signing secret", app.pk)
            if app.encrypted_old_secrets:
                vault.decrypt(app.encrypted_old_secrets, "old signing secrets", app.pk)
        except (Damaged, ImproperlyConfigured):
            yield Broken(None, f"App {app.name!a} has a secret that was changed, or copied from elsewhere.")
    for expected in recorded.values():
        yield Broken(None, f"App {expected.get('name')!a} is missing.")


def tool_faults() -> Iterator[Broken]:
    """`version_faults` vouches for the versions. This checks which one is in force, and whether any is."""
    retired_at = {}
    changes = _events("tool_saved", "tool_retired").values_list("app", "subject", "kind", "at")
    for app_id, subject, kind, at in changes.iterator():
        retired_at[app_id, subject] = at if kind == "tool_retired" else None
    newest = dict(Tool.objects.order_by("versions__number").values_list("pk", "versions").iterator())
    for tool in Tool.objects.iterator():
        key = (tool.app_id, f"tool {tool.name}")
        if key not in retired_at:
            yield Broken(None, f"Tool {tool.name!a} has no event: it was inserted or renamed.")
        elif tool.retired_at != retired_at[key]:
            yield Broken(None, f"Tool {tool.name!a} was retired or brought back without an event.")
        elif tool.current_id != newest[tool.pk]:
            yield Broken(None, f"Tool {tool.name!a} is not at the version that was saved last.")


def inheritance_faults() -> Iterator[Broken]:
    upgrade = inheritance.upgrade_event()
    if upgrade and upgrade.data != {"inherited": inheritance.states_digest()}:
        yield Broken(upgrade.seq, "The list of what an earlier release stored was changed after the upgrade.")


def _events(*kinds: str) -> Any:
    return Event.objects.filter(subject__isnull=False, kind__in=kinds).order_by("id")
