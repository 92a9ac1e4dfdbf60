"""A call and a turn, as the API shows them. `store.records` gathers the values."""

from rest_framework import serializers
from rest_framework.serializers import BooleanField, CharField, ChoiceField, DateTimeField, ListField, UUIDField

from fcaudit.models import Status
from fcaudit.reasons import FAULTS, REASONS
from fcaudit.shapes import AnyJson


class ProblemSerializer(serializers.Serializer):
    code = CharField()
    path = CharField()
    expected = CharField()
    received = AnyJson()


class FixupSerializer(serializers.Serializer):
    code = CharField()
    path = CharField()
    before = AnyJson()
    after = AnyJson()


class CallSummarySerializer(serializers.Serializer):
    id = UUIDField()
    tool = CharField()
    effect = ChoiceField(["read", "write"], allow_null=True)
    status = ChoiceField(Status.values)
    reason = CharField(allow_null=True, help_text=f"This list may grow: {', '.join(REASONS)}.")
    fault = CharField(allow_null=True, help_text=f"Where to look: {', '.join(FAULTS)}.")
    arguments = serializers.DictField(allow_null=True, help_text="After fixups.")
    result = AnyJson()
    message = CharField(allow_null=True, help_text="A refusal's words, or what broke.")
    problems = ProblemSerializer(many=True)
    fixups = FixupSerializer(many=True)
    undeclared = ListField(child=CharField())
    suggestion = CharField(allow_null=True)
    would_block = CharField(allow_null=True)
    needs_approval = BooleanField()
    duplicate_of = UUIDField(allow_null=True)


class TurnCallSerializer(CallSummarySerializer):
    execute = BooleanField(help_text="Run this call yourself, now. Only one response ever says so.")


# For speed, the gate builds this answer itself. A test checks that the serializer would give the same.
class TurnStateSerializer(serializers.Serializer):
    id = UUIDField()
    next = ChoiceField(["continue", "wait", "final", "regenerate", "stop"])
    calls = TurnCallSerializer(many=True)
    append = ListField(allow_null=True, help_text="To add after the model's message. Null until every call has ended.")


class CallEventSerializer(serializers.Serializer):
    at = DateTimeField()
    kind = CharField()
    by = CharField()
    status = CharField(allow_null=True)
    reason = CharField(allow_null=True)
    data = AnyJson()  # type: ignore[assignment]


class CallRecordSerializer(CallSummarySerializer):
    turn = UUIDField()
    position = serializers.IntegerField()
    actor = CharField(allow_null=True)
    conversation = CharField(allow_null=True)
    run = CharField(allow_null=True)
    model = CharField(allow_null=True)
    mode = CharField()
    dialect = CharField()
    roles = ListField(child=CharField(), allow_null=True)
    metadata = serializers.DictField(allow_null=True)
    provider_call_id = AnyJson()
    raw_name = CharField(allow_null=True, help_text="The name as JSON text, where `tool` had to be escaped or cut.")
    raw_arguments = AnyJson(help_text="As proposed. An object that JSON cannot carry safely is given as text.")
    told = serializers.DictField(allow_null=True, help_text="What the model read.")
    attempts = serializers.IntegerField()
    decided_by = CharField(allow_null=True)
    settled_by = CharField(allow_null=True)
    flagged = BooleanField(help_text="A result arrived after the call was settled.")
    disputed = BooleanField(help_text="That result contradicts the settling, and waits for a reviewer.")
    created_at = DateTimeField()
    started_at = DateTimeField(allow_null=True)
    ended_at = DateTimeField(allow_null=True)
    duration_ms = serializers.FloatField(allow_null=True)
    tool_version = serializers.IntegerField(allow_null=True)
    events = CallEventSerializer(many=True)
