from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.response import Response

from fcaudit.api.base import KeyedRequest, KeyedView, as_uuid
from fcaudit.api.serializers import TurnStateSerializer
from fcaudit.errors import RequestError
from fcaudit.gate import turns
from fcaudit.gate.progress import Progress
from fcaudit.gate.request import LONGEST_WAIT_S, TurnSerializer

_STATES = {200: TurnStateSerializer, 202: TurnStateSerializer}
_RETRY_KEY = OpenApiParameter("Idempotency-Key", str, OpenApiParameter.HEADER, description="Makes a retry safe.")


class WaitSerializer(serializers.Serializer):
    wait_s = serializers.FloatField(default=0, min_value=0, max_value=LONGEST_WAIT_S)


def _state(progress: Progress) -> Response:
    return Response(progress.as_json(), 200 if progress.ended else 202)


class Turns(KeyedView):
    scopes = ("turns",)

    @extend_schema(
        summary="Check, record and run a model's proposed calls",
        request=TurnSerializer,
        parameters=[_RETRY_KEY],
        responses=_STATES,
    )
    def post(self, request: KeyedRequest) -> Response:
        document = None
        try:
            document = request.data
            return _state(turns.submit(self.caller, document, request.META.get("HTTP_IDEMPOTENCY_KEY")))
        except RequestError as error:
            turns.record_refusal(self.caller, error, request.raw_body, document)
            raise


class TurnDetail(KeyedView):
    scopes = ("turns",)

    @extend_schema(summary="A turn's present state", parameters=[WaitSerializer], responses=_STATES)
    def get(self, request: KeyedRequest, id: str) -> Response:
        query = WaitSerializer(data=request.query_params)
        query.is_valid(raise_exception=True)
        return _state(turns.look(self.caller, as_uuid(id, "turn"), query.validated_data["wait_s"]))
