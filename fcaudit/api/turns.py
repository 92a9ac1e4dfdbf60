from django import forms
from django.http import HttpResponse
from drf_spectacular.utils import OpenApiParameter
from rest_framework.request import Request

from fcaudit.api.base import KeyedView, answer, as_uuid
from fcaudit.api.openapi import TurnState, route
from fcaudit.errors import RequestError
from fcaudit.gate import turns
from fcaudit.gate.progress import Progress
from fcaudit.gate.request import LONGEST_WAIT_S, TurnBody

_STATES = {200: TurnState, 202: TurnState}
_WAIT = forms.FloatField(min_value=0, max_value=LONGEST_WAIT_S, required=False)


def _state(progress: Progress) -> HttpResponse:
    return answer(progress.as_json(), 200 if progress.ended else 202)


class Turns(KeyedView):
    scopes = ("turns",)

    @route(
        "Check, record and run a model's proposed calls",
        _STATES,
        TurnBody,
        (OpenApiParameter("Idempotency-Key", str, OpenApiParameter.HEADER, description="Makes a retry safe."),),
    )
    def post(self, request: Request) -> HttpResponse:
        document = None
        try:
            document = self.document()
            return _state(turns.submit(self.caller, document, request.META.get("HTTP_IDEMPOTENCY_KEY")))
        except RequestError as error:
            turns.record_refusal(self.caller, error, vars(self).get("raw_body", b""), document)
            raise


class TurnDetail(KeyedView):
    scopes = ("turns",)

    @route("A turn's present state", _STATES, parameters=(OpenApiParameter("wait_s", float),))
    def get(self, request: Request, id: str) -> HttpResponse:
        try:
            wait_s = _WAIT.clean(request.query_params.get("wait_s")) or 0
        except forms.ValidationError:
            raise RequestError(f"wait_s: it should be a number from 0 to {LONGEST_WAIT_S}.") from None
        return _state(turns.look(self.caller, as_uuid(id, "turn"), wait_s))
