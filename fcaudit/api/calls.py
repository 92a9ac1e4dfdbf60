"""The routes under /calls: list and read calls, report an outcome, approve or deny, and confirm."""

from itertools import accumulate
from typing import Any
from uuid import UUID

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.generics import GenericAPIView
from rest_framework.request import Request
from rest_framework.response import Response

from fcaudit.admin.filters import trimmed
from fcaudit.api import validation
from fcaudit.api.base import ApiKeyView, ApiRequest, as_uuid
from fcaudit.api.lists import NewestFirstPagination
from fcaudit.api.serializers import CallRecordSerializer, CallSummarySerializer
from fcaudit.audit import sizes
from fcaudit.core import outcomes
from fcaudit.core.ids import first_id_at
from fcaudit.core.outcomes import Outcome
from fcaudit.core.settling import Reporter
from fcaudit.core.summaries import summary
from fcaudit.engine import decisions
from fcaudit.engine.handlers import attempts
from fcaudit.engine.store import following, records
from fcaudit.errors import NotFound, RequestError
from fcaudit.models import Call
from fcaudit.policy.jsontext import describe_unsafe_value, printable
from fcaudit.review.calls.filters import CallFilterSet
from fcaudit.review.search import index
from fcaudit.review.search.index import Search, Test


class OutcomeSerializer(validation.StrictSerializer):
    status = serializers.ChoiceField(["succeeded", "refused", "failed", "unknown"])
    result = validation.AnyJsonField(default=None)
    message = validation.StrictCharField(default=None, allow_null=True)
    note = validation.StrictCharField(
        default=None, allow_null=True, help_text="For the audit, when settling. Defaults to `message`."
    )

    def validate(self, attrs: dict[str, Any]) -> tuple[Outcome, str]:
        note = attrs["note"] or attrs["message"] or ""
        if attrs["status"] == "succeeded":
            return outcomes.succeeded(attempts.within_limit(attrs["result"])), note
        report = {"refused": outcomes.refused, "failed": outcomes.not_done, "unknown": outcomes.in_doubt}
        return report[attrs["status"]](attrs["message"] or ""), note


class DecisionSerializer(validation.StrictSerializer):
    approve = validation.StrictBooleanField()
    by = validation.IdField(help_text="Who decided.")
    review = serializers.ListField(
        child=validation.StrictCharField(),
        default=None,
        allow_null=True,
        help_text="The call's `review`, as that person read it.",
    )
    note = validation.StrictCharField(default=None, allow_null=True)


class ConfirmationSerializer(validation.StrictSerializer):
    actor = validation.IdField(allow_null=True, help_text="The user who answered.")
    confirm = validation.StrictBooleanField()
    note = validation.StrictCharField(default=None, allow_null=True, help_text="After a no, the model reads it.")


class CallPagination(NewestFirstPagination):
    """Ends a page early if its calls are large, and loads only the calls that stay on it."""

    most_bytes = 8 * 2**20

    def paginate_queryset(self, queryset: Any, request: Request, view: Any = None) -> Any:
        ids = [call.pk for call in super().paginate_queryset(queryset.only("pk"), request, view)]
        size_of = sizes.of_calls(ids)
        fitting = sum(total <= self.most_bytes for total in accumulate(size_of[call_id] for call_id in ids))
        kept = ids[: max(1, fitting)]
        self.has_next = self.has_next or len(kept) < len(ids)
        self.page = list(Call.objects.filter(pk__in=kept).order_by("-pk"))
        return self.page

    def get_paginated_response_schema(self, schema: dict[str, Any]) -> dict[str, Any]:
        page = super().get_paginated_response_schema(schema)
        meaning = "With `q`: false while the search index is behind, so that calls may be missing."
        page["properties"]["complete"] = {"type": "boolean", "description": meaning}
        return page


class _CallView(ApiKeyView, GenericAPIView):
    queryset = Call.objects.all()

    def get_queryset(self) -> QuerySet[Call]:
        """The calls that the key may see."""
        calls = super().get_queryset().filter(app=self.caller.app)
        return calls if self.caller.actor is None else calls.filter(actor=self.caller.actor)

    def visible_id(self) -> UUID:
        call_id = as_uuid(self.kwargs["id"], "call")
        call = following.call(call_id)
        if call is None or not self.caller.may_see(call.origin.app_id, call.origin.actor):
            raise NotFound("There is no such call.")
        return call_id

    def record(self, call_id: UUID) -> Response:
        try:
            call = self.get_queryset().get(pk=call_id)
        except Call.DoesNotExist:
            raise NotFound("There is no such call.") from None
        return Response(validation.write(CallRecordSerializer, records.audit_rows([call])[0]))

    def describe_changed(self, call_id: UUID) -> Response:
        """In full only to an API key that may read the audit. That takes longer than the change, so it can decline."""
        if self.caller.has_scope("audit") and "return=minimal" not in self.request.headers.get("Prefer", ""):
            return self.record(call_id)
        [call] = following.by_id([call_id])
        return Response(validation.write(CallSummarySerializer, summary(call)))


class CallListView(_CallView):
    scopes = ("audit",)
    filterset_class = CallFilterSet
    pagination_class = CallPagination

    @extend_schema(summary="List calls, newest first", responses=CallRecordSerializer(many=True))
    def get(self, request: ApiRequest) -> Response:
        calls = self.filter_queryset(self.get_queryset())
        if not trimmed(request.query_params.get("q", "")):
            return self._page(calls)
        complete = index.catch_up()
        response = self._page(calls.filter(pk__in=self._found()))
        response.data["complete"] = complete
        return response

    def _page(self, calls: QuerySet[Call]) -> Response:
        page = self.paginate_queryset(calls) or []
        return self.get_paginated_response(
            [validation.write(CallRecordSerializer, row) for row in records.audit_rows(page)]
        )

    def _found(self) -> list[UUID]:
        """The ids for this page of a search, and one more, which tells whether another page follows."""
        filters = CallFilterSet(self.request.query_params.dict(), self.get_queryset())
        filters.is_valid()
        given, pages = filters.form.cleaned_data, CallPagination()
        text, since, until = given.pop("q"), given.pop("since"), given.pop("until")
        wanted = [*given.items(), ("actor", [self.caller.actor] if self.caller.actor else [])]
        tests: list[Test] = [(f"{column} = %s", values) for column, values in wanted if values]
        ends = filter(None, (until and first_id_at(until), pages.last_id_seen(self.request, Call)))
        return Search([self.caller.app], text).ids(
            pages.get_page_size(self.request) + 1,
            tests,
            lowest=since and first_id_at(since),
            before=min(ends, default=None),
        )


class CallDetailView(_CallView):
    scopes = ("audit",)

    @extend_schema(summary="A call's audit row", responses=CallRecordSerializer)
    def get(self, request: ApiRequest, id: str) -> Response:
        return self.record(as_uuid(id, "call"))


class CallOutcomeView(_CallView):
    scopes = ("turns", "settle")

    @extend_schema(
        summary="End an app-run call, or settle an unknown one",
        request=OutcomeSerializer,
        responses=CallSummarySerializer,
    )
    def post(self, request: ApiRequest, id: str) -> Response:
        call_id, document = self.visible_id(), request.data
        # Whatever a handler returned or said, its outcome must be stored.
        if isinstance(document, dict) and (
            fault := describe_unsafe_value(document, [document.get("result")], text=False)
        ):
            raise RequestError(fault)
        outcome, note = validation.read(OutcomeSerializer, document)
        caller = self.caller
        reporter = Reporter(
            by=caller.by,
            is_app=caller.has_scope("turns"),
            may_settle=caller.has_scope("settle"),
            is_actor=caller.is_bound,
            note=note,
        )
        decisions.record_outcome(self.caller.app.pk, call_id, outcome, reporter)
        return self.describe_changed(call_id)


class CallDecisionView(_CallView):
    scopes = ("settle",)

    @extend_schema(summary="Approve or deny a held call", request=DecisionSerializer, responses=CallSummarySerializer)
    def post(self, request: ApiRequest, id: str) -> Response:
        call_id, body = self.visible_id(), request.validated(DecisionSerializer)
        person, note = printable(body["by"], 255), body["note"] or ""
        decisions.decide(
            self.caller.app.pk,
            call_id,
            approve=body["approve"],
            person=person,
            note=note,
            by=self.caller.by,
            saw=body["review"],
        )
        return self.describe_changed(call_id)


class CallConfirmationView(_CallView):
    scopes = ("turns",)

    @extend_schema(
        summary="Give the user's answer to a call's question",
        request=ConfirmationSerializer,
        responses=CallSummarySerializer,
    )
    def post(self, request: ApiRequest, id: str) -> Response:
        call_id, body = self.visible_id(), request.validated(ConfirmationSerializer)
        self.caller.must_speak_for(body["actor"])
        answer = {"actor": body["actor"], "yes": body["confirm"], "note": body["note"] or ""}
        decisions.confirm(self.caller.app.pk, call_id, **answer, by=self.caller.by)
        return self.describe_changed(call_id)
