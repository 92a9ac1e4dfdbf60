from datetime import datetime
from typing import Annotated, Any, Literal

import django_filters
from django.db.models import QuerySet
from django.http import HttpResponse
from pydantic import Field
from rest_framework.request import Request

from fcaudit import shapes
from fcaudit.api import pages
from fcaudit.api.base import KeyedView, answer, as_uuid
from fcaudit.api.openapi import CallPage, CallRecord, CallSummary, route
from fcaudit.audit import records
from fcaudit.checks.jsontext import envelope_fault, printable
from fcaudit.errors import NotFound, RequestError
from fcaudit.execution import decisions, flow
from fcaudit.models import Call, Status
from fcaudit.models.fields import first_id_at
from fcaudit.runners import attempts
from fcaudit.runners.attempts import Outcome
from fcaudit.shapes import Id, Shape


class CallFilters(django_filters.FilterSet):
    status = django_filters.ChoiceFilter(choices=Status.choices)
    reason = pages.Exact()
    tool = pages.Exact()
    actor = pages.Exact()
    conversation = pages.Exact()
    run = pages.Exact()
    model = pages.Exact()
    would_block = pages.Exact()
    since = django_filters.DateTimeFilter(method="between")
    until = django_filters.DateTimeFilter(method="between")

    def between(self, calls: QuerySet[Call], name: str, moment: datetime) -> QuerySet[Call]:
        # Ids sort by time, and every index ends in the id.
        return calls.filter(**{"id__gte" if name == "since" else "id__lt": first_id_at(moment)})


class OutcomeBody(Shape):
    status: Literal["succeeded", "refused", "failed", "unknown"]
    result: Any = None
    message: str | None = None

    def outcome(self) -> Outcome:
        if self.status == "succeeded":
            return attempts.succeeded(attempts.within_limit(self.result))
        report = {"refused": attempts.refused, "failed": attempts.not_done, "unknown": attempts.in_doubt}
        return report[self.status](self.message or "")


class DecisionBody(Shape):
    approve: bool
    by: Annotated[Id, Field(description="Who decided.")]
    note: str | None = None


class _OneCall(KeyedView):
    def call(self, id: str) -> Call:
        call = flow.load(as_uuid(id, "call"))[0]
        if not self.caller.may_see(call.app_id, call.actor):
            raise NotFound("There is no such call.")
        return call

    def describe(self, call: Call) -> HttpResponse:
        return answer(records.audit_rows([call])[0] if "audit" in self.granted else records.summary(call))


class Calls(KeyedView):
    scopes = ("audit",)

    @route("List calls, newest first", {200: CallPage}, None, pages.parameters(CallFilters), operation_id="calls_list")
    def get(self, request: Request) -> HttpResponse:
        calls = Call.objects.filter(app=self.caller.app)
        if self.caller.actor is not None:
            calls = calls.filter(actor=self.caller.actor)
        return answer(pages.page(request, CallFilters, calls, records.audit_rows))


class CallDetail(_OneCall):
    scopes = ("audit",)

    @route("A call's audit row", {200: CallRecord})
    def get(self, request: Request, id: str) -> HttpResponse:
        return self.describe(self.call(id))


class CallOutcome(_OneCall):
    scopes = ("turns", "settle")

    @route("End an app-run call, or settle an unknown one", {200: CallSummary}, OutcomeBody)
    def post(self, request: Request, id: str) -> HttpResponse:
        call, document = self.call(id), self.document()
        # Whatever a handler returned or said, its outcome must be stored.
        if isinstance(document, dict) and (fault := envelope_fault(document, [document.get("result")], text=False)):
            raise RequestError(fault)
        outcome = shapes.read(OutcomeBody, document).outcome()
        rights = {"as_app": "turns" in self.granted, "may_settle": "settle" in self.granted}
        return self.describe(decisions.record_outcome(call.id, outcome, by=self.caller.by, **rights))


class CallDecision(_OneCall):
    scopes = ("settle",)

    @route("Approve or deny a held call", {200: CallSummary}, DecisionBody)
    def post(self, request: Request, id: str) -> HttpResponse:
        call, body = self.call(id), self.body(DecisionBody)
        person, note = printable(body.by, 255), body.note or ""
        return self.describe(
            decisions.decide(call.id, approve=body.approve, person=person, note=note, by=self.caller.by)
        )
