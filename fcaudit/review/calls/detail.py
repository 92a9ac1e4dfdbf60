"""The page of one call: its verdict, arguments, result and timeline, and each rule with the values that decided it."""

import json
from contextlib import suppress
from typing import Any, NamedTuple

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from fcaudit.admin import access, jsonview
from fcaudit.admin.model_admins import ScopedAdmin
from fcaudit.admin.site import NavEntry, site
from fcaudit.core.rule_results import RuleResult
from fcaudit.engine import catalog
from fcaudit.engine.store import columns, records, said, second_runs
from fcaudit.models import App, Call, Claim, Event, Rejection, Reply, Status, ToolVersion, Turn
from fcaudit.policy import jsontext
from fcaudit.policy.jsontext.text import readable
from fcaudit.policy.rules import Expression, ExpressionError, Scope
from fcaudit.review.calls import advice, lists, selection
from fcaudit.review.calls.recorded_inputs import RecordedInputs
from fcaudit.review.counts import rollup
from fcaudit.review.problems import name_matching, open_effects
from fcaudit.review.queues import awaiting, claims

_MOST_EVENTS = 200

_LONGEST_VALUE = 600


class FormError(NamedTuple):
    """A form about the call that was refused, and is shown again to be corrected."""

    why: str
    note: str
    # The page that the form was first on.
    back: str


@admin.register(Call, site=site)
class CallAdmin(ScopedAdmin):
    def list_page(self, request: HttpRequest) -> HttpResponse:
        return lists.calls(request)

    def row_page(self, request: HttpRequest, call: Call) -> HttpResponse:
        return call_page(request, call)


def call_page(request: HttpRequest, call: Call, refused: FormError | None = None) -> HttpResponse:
    if call.status in (Status.BLOCKED, Status.DUPLICATE):
        rollup.catch_up()
    # A policy that does not fit is no fault of the arguments.
    problems = [] if call.reason == "policy_mismatch" else call.problems or []
    is_undeclared_repeat = call.effect_undeclared and call.would_block == "duplicate"
    is_repeat = is_undeclared_repeat or call.reason == "duplicate"
    raw, raw_was_text = _raw_arguments(call)
    turn = Turn.objects.filter(pk=call.turn_id).defer("encrypted_inputs").first()
    answered_by_app = _was_answered_by_the_app(call, turn)
    in_core = columns.call_from(vars(call))
    awaits = in_core.awaits
    claim = None if call.effect_undeclared else Claim.objects.filter(call=call).first()
    return site.render(
        request,
        "fcaudit/calls/call.html",
        name_matching.visible(call.tool) or _("Call"),
        call=call,
        turn=turn,
        awaits=awaits,
        trace=in_core.trace,
        refused=refused,
        again=second_runs.of(call),
        made_before=claim and second_runs.first_of(call, claim),
        now=timezone.now(),
        approved=was_approved(call),
        version=ToolVersion.objects.select_related("tool").filter(pk=call.tool_version_id).first(),
        advice=_advice(call, awaits),
        observed=advice.UNDECLARED_REPEAT if is_undeclared_repeat else advice.on_would_block(call.would_block),
        is_undeclared_repeat=is_undeclared_repeat,
        ask_about=is_repeat and open_effects.tool_to_ask_about(call.app_id, call.tool),
        answered_by_app=answered_by_app,
        raw=jsonview.render(raw, problems),
        raw_was_text=raw_was_text,
        checked=None if call.arguments is None else jsonview.render(call.arguments, problems),
        fixups=[fixup | {"words": advice.FIXUPS.get(fixup["code"], fixup["code"])} for fixup in call.fixups or []],
        result_differs=call.result is not None and (answered_by_app or call.result != (call.told or {}).get("output")),
        events=Event.objects.filter(call=call).order_by("revision")[:_MOST_EVENTS],
        neighbours=selection.listed().filter(turn=call.turn_id).exclude(pk=call.pk).order_by("position"),
        claim=claim,
        key_in_conflict=None if call.is_replayed else claims.in_conflict(call),
        rejection=Rejection.objects.filter(pk=call.pk).first(),
        **_rules_context(call, turn),
    )


def _advice(call: Call, awaits: str | None) -> advice.StateAdvice | None:
    if call.status == Status.UNKNOWN and not awaiting.settling().filter(pk=call.pk).exists():
        return advice.UNDECLARED_UNKNOWN
    return advice.AWAITS_USER if awaits == "user" else advice.on(call.status, call.reason)


def _was_answered_by_the_app(call: Call, turn: Turn | None) -> bool:
    """Behind the proxy, the app writes the result of a call that it runs into the history itself."""
    ran_in_app = call.handler_type == "app" and call.attempts and call.status not in (Status.BLOCKED, Status.SKIPPED)
    if not (ran_in_app and turn and "upstream" in (turn.metadata or {})):
        return False
    # Any app may send such metadata, but only the proxy keeps replies.
    return Reply.objects.filter(app=call.app_id, conversation=call.conversation or "").exists()


def _raw_arguments(call: Call) -> tuple[Any, bool]:
    """The arguments as the model sent them, and whether they came as JSON text.

    Text that is not a JSON object stays text.
    """
    value = jsontext.loads(call.raw_arguments or "null")
    with suppress(jsontext.JsonError):
        if isinstance(value, str) and isinstance(inner := jsontext.loads(value), dict):
            return inner, True
    return value, False


@site.page("fcaudit/call/<str:call_id>/record.json", "call_record")
def record(request: HttpRequest, call_id: str) -> HttpResponse:
    """Download the call's whole audit record, since the page shortens long values."""
    call = access.find(request, Call.objects.all(), call_id)
    disposition = {"Content-Disposition": f'attachment; filename="call-{call.pk}.json"'}
    return HttpResponse(readable(json.dumps(records.audit_rows([call])[0])), "application/json", headers=disposition)


site.add_entry(NavEntry("Log", 10, gettext_lazy("Calls")), "fcaudit_call_changelist")


def was_approved(call: Call) -> bool:
    return bool(call.decided_by) and call.reason != "approval_denied"


class ShownRule(NamedTuple):
    ruling: RuleResult
    expression: str
    # Each path that the expression reads, with its value, or None if the record has none.
    values: list[tuple[str, str | None]]


def _rules_context(call: Call, turn: Turn | None) -> dict[str, Any]:
    """The context of calls/rules.html."""
    rulings = columns.rulings_from(call.rulings)
    about_turn = {"said": turn and said.completed({turn.pk: turn.said})[turn.pk]}
    if turn is None or not (rulings.rules or rulings.facts):
        return about_turn | {"rulings": rulings}
    then = RecordedInputs(catalog.of(App.objects.get(pk=call.app_id)), call, turn)
    required = {
        rule.name: rule.require for rule in catalog.definition(call.app_id, call.tool_version_id).rulebook.rules
    }
    uses = {name for expression in required.values() for name in expression.uses}
    scope = then.scope(uses)

    def shown(ruling: RuleResult) -> ShownRule:
        expression = required[ruling.name]
        return ShownRule(ruling, expression.text, [(path, _value(path, scope, then)) for path in expression.paths])

    return about_turn | {
        "rulings": rulings,
        "rules": list(map(shown, rulings.rules)),
        "fact_calls": list(then.fact_calls.items()),
    }


def _value(path: str, scope: Scope, then: RecordedInputs) -> str | None:
    try:
        selection = Expression(path)
        if then.is_too_long_for(selection.uses):
            return None
        return jsonview.one_line(selection.evaluate(scope), _LONGEST_VALUE)
    except ExpressionError:
        return None
