"""The route /held: what one user's calls are waiting for, for an app whose API key may not read the audit."""

import django_filters
from django.db.models import QuerySet
from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.generics import GenericAPIView
from rest_framework.response import Response

from fcaudit.api.base import ApiKeyView, ApiRequest
from fcaudit.engine.store import records
from fcaudit.models import Call, Status


class HeldCallSerializer(serializers.Serializer):
    """It has no arguments, facts or messages for the reviewer, as the user may be the one who reads it."""

    id = serializers.UUIDField()
    tool = serializers.CharField()
    awaits = serializers.ChoiceField(["user", "reviewer"], help_text="Whom it waits for.")
    question = serializers.SerializerMethodField(help_text="What to ask the user. Null if it waits for a reviewer.")

    def get_question(self, summary: dict[str, str | None]) -> str | None:
        return summary["question"] if summary["awaits"] == "user" else None


class HeldFilterSet(django_filters.FilterSet):
    # Ids compare as exact text, so spaces count.
    actor = django_filters.CharFilter(strip=False, required=True)
    conversation = django_filters.CharFilter(strip=False)


class HeldListView(ApiKeyView, GenericAPIView):
    scopes = ("turns",)
    # The indexes `call_by_status` and `call_by_actor` each give these in order, so the table is never scanned.
    queryset = Call.objects.filter(status=Status.HELD)
    filterset_class = HeldFilterSet

    def get_queryset(self) -> QuerySet[Call]:
        # A hold whose time is up can no longer be answered, even if the sweeper has yet to end it.
        return super().get_queryset().filter(app=self.caller.app, due_at__gt=timezone.now())

    @extend_schema(summary="List one actor's held calls, newest first", responses=HeldCallSerializer(many=True))
    def get(self, request: ApiRequest) -> Response:
        calls = self.filter_queryset(self.get_queryset())
        self.caller.must_speak_for(request.query_params["actor"])
        page = self.paginate_queryset(calls) or []
        return self.get_paginated_response(HeldCallSerializer(list(map(records.summary, page)), many=True).data)
