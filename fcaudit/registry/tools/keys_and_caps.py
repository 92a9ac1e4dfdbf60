"""Keeps an edit from making a tool forget its business keys or its caps' totals.

Both are stored under digests of argument values. Suppose that an edit adds `normalize: upper`. The order `a-17` is then
read as `A-17`, which has another digest, so it could be refunded again. Stored digests cannot be converted, so such an
edit is refused while they are in use.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Q, QuerySet
from django.utils.translation import gettext

from fcaudit.core.calls import UNENDED
from fcaudit.engine import catalog
from fcaudit.errors import Conflict
from fcaudit.models import App, Call, Claim, Spend, Status, Tool, ToolVersion
from fcaudit.policy.arguments import check_arguments
from fcaudit.policy.definition import Cap, ToolDefinition
from fcaudit.policy.paths import Path
from fcaudit.policy.schema import declared

_NEVER_TEXT = frozenset({"number", "boolean", "array", "object"})
# A write without a business key is unique within its run, and no run is expected to last longer than this.
_LONGEST_RUN = timedelta(days=1)
_HAVE_RUN = (Status.RUNNING, Status.SUCCEEDED, Status.RETURNED, Status.UNKNOWN)


def caps_in_counted_order(tool: Tool, caps: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The caps, with each `per` list put back in the order that an earlier version had.

    A total's digest depends on that order, so reordering `per` would otherwise reset the total.
    """
    if tool.pk is None or all(len(cap["per"]) < 2 for cap in caps):
        return caps
    versions = ToolVersion.objects.filter(tool=tool).order_by("-number").values_list("definition", flat=True)
    earlier = [one["caps"] for one in versions if one.get("caps")]

    def in_order(cap: dict[str, Any]) -> dict[str, Any]:
        for version in earlier:
            if same := [one for one in version if _counts_by(one) == _counts_by(cap)]:
                is_kept = any(_steps(one["per"]) == _steps(cap["per"]) for one in same)
                return cap if is_kept else cap | {"per": same[0]["per"]}
        return cap

    return list(map(in_order, caps))


def _counts_by(cap: dict[str, Any]) -> tuple[Any, ...]:
    amount = _steps([cap["sum"]]) if cap.get("sum") else (cap.get("sum_of") or "").split()
    return amount, set(_steps(cap.get("per") or []))


def _steps(paths: Iterable[str]) -> list[Any]:
    return [path if path == "actor" else Path.parse(path).steps for path in paths]


def uncounted_calls(tool: Tool, before: list[dict[str, Any]], after: list[dict[str, Any]], now: datetime) -> list[str]:
    """A warning for each added cap that would have counted calls which ran without it."""
    warnings = []
    for number, cap in enumerate(after):
        if _counts_by(cap) in map(_counts_by, before):
            continue
        versions = ToolVersion.objects.filter(tool=tool).values_list("pk", "definition")
        without = [pk for pk, one in versions if _counts_by(cap) not in map(_counts_by, one.get("caps") or [])]
        calls = Call.objects.filter(app=tool.app_id, tool=tool.name, tool_version_id__in=without, status__in=_HAVE_RUN)
        if cap.get("window_s"):
            calls = calls.exclude(ended_at__lte=now - timedelta(seconds=cap["window_s"]))
        if calls.exists():
            warnings.append(f"caps[{number}]: this cap does not count the calls that were made without it.")
    return warnings


def refuse_forgetting(app: App, before: ToolDefinition, after: ToolDefinition, now: datetime) -> None:
    """Raises `Conflict` if the edit would lose a business key that is held, or a total that still counts."""
    claims = _claims_in_force(app, now)
    if before.effect == "write" and before.key:
        _refuse_new_key(claims, before, after)
    _refuse_replaced_cap(app, before, after, now)
    if after.mismatch:
        # Its calls are blocked. The version that ends the mismatch is compared with those that made the counts.
        return
    for cap in after.caps:
        _refuse_cap_read_differently(app, before, after, cap, now)
    if after.key:
        _refuse_key_read_differently(app, claims, before, after)
    if after.effect == "write" and not after.repeatable:
        _refuse_losing_keyless_writes(claims, before, after, now)


def _claims_in_force(app: App, now: datetime) -> QuerySet[Claim]:
    # A write that was settled as not done keeps its key only until its request is closed.
    return (
        Claim.objects.filter(app=app)
        .exclude(call__listening_until__lte=now, call__status__in=(Status.FAILED, Status.REFUSED))
        .exclude(expires_at__lte=now, call__status__in=(Status.SUCCEEDED, Status.RETURNED))
    )


def _refuse_new_key(claims: QuerySet[Claim], before: ToolDefinition, after: ToolDefinition) -> None:
    same_paths = [path.steps for path in before.key] == [path.steps for path in after.key]
    if after.effect == "write" and same_paths and before.key_scope == after.key_scope:
        return
    if claims.filter(scope=before.key_scope).exists():
        message = gettext(
            "Tool '%(name)s': its key, key_scope and effect cannot change while calls hold keys. "
            "Release them in the admin, or register the tool under a new name."
        )
        raise Conflict(message % {"name": after.name}, code="key_in_use")


def _refuse_key_read_differently(
    app: App, claims: QuerySet[Claim], before: ToolDefinition, after: ToolDefinition
) -> None:
    if not before.mismatch and _reading(before, before.key) == _reading(after, after.key):
        return
    holders = _versions_of(app, claims.filter(scope=after.key_scope, call__tool=after.name))
    if any(_reading(one, one.key) != _reading(after, after.key) for one in holders):
        message = gettext(
            "Tool '%(name)s': normalize and the type of its key's arguments cannot change while calls hold keys, "
            "or those calls could run again. Release them in the admin, or register the tool under a new name."
        )
        raise Conflict(message % {"name": after.name}, code="key_in_use")


def _refuse_losing_keyless_writes(
    claims: QuerySet[Claim], before: ToolDefinition, after: ToolDefinition, now: datetime
) -> None:
    """A write with no business key is recognised by all its arguments, so an edit must not change how they are read.

    That matters within its run, and in any run while its outcome is unknown.
    """
    keyless = claims.filter(scope=None, call__tool=after.name, call__effect_undeclared=None)
    if after.key and not before.key and keyless.filter(call__status__in=(Status.RUNNING, Status.UNKNOWN)).exists():
        message = gettext(
            "Tool '%(name)s': it cannot get a key while a call is running or its outcome is unknown, "
            "or that call could run again. Wait for it, or settle it in the admin."
        )
        raise Conflict(message % {"name": after.name}, code="key_in_use")
    if all(before.document[field] == after.document[field] for field in ("normalize", "coerce", "extra_fields")) and (
        before.parameters == after.parameters
    ):
        return
    # A held call is left out, as it must pass the present version unchanged.
    is_open = Q(call__status__in={*UNENDED, Status.UNKNOWN})
    recent = keyless.filter(is_open | Q(created_at__gte=now - _LONGEST_RUN)).exclude(call__status=Status.HELD)
    for arguments in recent.values_list("call__arguments", flat=True).iterator():
        if arguments and not (again := check_arguments(after, arguments)).reason and again.arguments != arguments:
            message = gettext(
                "Tool '%(name)s': this edit would correct the arguments of a write that is unsettled or less than "
                "a day old, so its repeat would not be recognised. Release that call's key in the admin, "
                "or register the tool under a new name."
            )
            raise Conflict(message % {"name": after.name}, code="key_in_use")


def _refuse_replaced_cap(app: App, before: ToolDefinition, after: ToolDefinition, now: datetime) -> None:
    """A cap with another amount or `per` starts at zero. Renaming `amount` must not hand everyone a new allowance."""
    old, new = set(map(_identity, before.caps)), set(map(_identity, after.caps))
    for cap in before.caps if new - old else ():
        if _identity(cap) not in new and _versions_that_spent(app, after.name, cap, now):
            if cap.window_s:
                message = gettext(
                    "Tool '%(name)s': a cap with another sum or per would start from zero. Keep the old cap beside the "
                    "new one until its window has passed. To forget its total, remove it in an edit that adds no cap."
                )
            else:
                message = gettext(
                    "Tool '%(name)s': a cap with another sum or per would start from zero. The old cap has no "
                    "window_s, so its total never runs out. Keep it beside the new one. To forget its total, "
                    "remove it in an edit that adds no cap."
                )
            raise Conflict(message % {"name": after.name}, code="cap_in_use")


def _refuse_cap_read_differently(
    app: App, before: ToolDefinition, after: ToolDefinition, cap: Cap, now: datetime
) -> None:
    paths = [per for per in cap.per if not isinstance(per, str)]
    reading = _reading(after, paths)
    had_cap = any(_identity(one) == _identity(cap) and one.window_s == cap.window_s for one in before.caps)
    if not paths or (had_cap and not before.mismatch and _reading(before, paths) == reading):
        return
    if any(_reading(one, paths) != reading for one in _versions_that_spent(app, after.name, cap, now)):
        if cap.window_s:
            message = gettext(
                "Tool '%(name)s': normalize and the type of an argument in a cap's per cannot change while the cap "
                "counts earlier calls, or it would forget them. Wait until its window has passed with no call, "
                "or register the tool under a new name."
            )
        else:
            message = gettext(
                "Tool '%(name)s': normalize and the type of an argument in a cap's per cannot change while the cap "
                "counts earlier calls, or it would forget them. The cap has no window_s, so it counts them for good. "
                "Register the tool under a new name."
            )
        raise Conflict(message % {"name": after.name}, code="cap_in_use")


def _identity(cap: Cap) -> tuple[Any, ...]:
    return cap.counts, frozenset(per if isinstance(per, str) else per.steps for per in cap.per)


def _versions_that_spent(app: App, name: str, cap: Cap, now: datetime) -> list[ToolDefinition]:
    """The tool's versions that had this cap, and counted a call that is still within its window."""
    spends = Spend.objects.filter(call__app=app, call__tool=name, released_at=None)
    if cap.window_s:
        spends = spends.exclude(succeeded_at__lte=now - timedelta(seconds=cap.window_s))
    return [one for one in _versions_of(app, spends) if _identity(cap) in map(_identity, one.caps)]


def _versions_of(app: App, rows: QuerySet[Any]) -> list[ToolDefinition]:
    ids = rows.order_by().values_list("call__tool_version_id", flat=True).distinct()
    return [catalog.definition(app.pk, version_id) for version_id in ids if version_id is not None]


def _reading(tool: ToolDefinition, paths: Sequence[Path]) -> list[Any]:
    """Everything in the definition that affects the digest of the value at each of these paths."""
    return [(_normalizing(tool, path), _spellings(tool, path)) for path in paths]


def _normalizing(tool: ToolDefinition, path: Path) -> set[tuple[Any, ...]]:
    """The order of the steps matters only between `upper` and `lower`, of which the last one holds."""
    steps: dict[tuple[Any, bool], str] = {}
    for rule in tool.normalize:
        pairs = zip(rule.path.steps, path.steps, strict=False)
        if all(mine == other or None in (mine, other) for mine, other in pairs):
            steps |= {(rule.path.steps, step == "trim"): step for step in rule.apply}
    return set(steps.items())


def _spellings(tool: ToolDefinition, path: Path) -> frozenset[str]:
    """The types whose values compare differently from their text: 7 is "7", but 7.5 is not "7.50"."""
    nodes = [tool.schema.root]
    for step in path.steps:
        nodes = declared.enter(nodes, step) or []
    return frozenset(kind for node in nodes for kind in node.types) & _NEVER_TEXT
