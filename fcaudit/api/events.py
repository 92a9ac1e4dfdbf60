from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.response import Response

from fcaudit.api.base import KeyedRequest, KeyedView
from fcaudit.api.lists import PageSerializer, refuse_other_parameters
from fcaudit.audit import feed


class FeedQuerySerializer(PageSerializer):
    after = serializers.CharField(
        default=None, allow_blank=True, help_text="The last page's `cursor`. Leave it out to start at the beginning."
    )


class FeedEventSerializer(serializers.Serializer):
    id = serializers.CharField(help_text="The same at every reading.")
    at = serializers.DateTimeField()
    app = serializers.CharField()
    kind = serializers.CharField()
    by = serializers.CharField(help_text="The key, user, command or part of the gate that did it.")
    subject = serializers.CharField(allow_null=True, help_text="What was changed, such as a tool or a key.")
    turn = serializers.UUIDField(allow_null=True)
    call = serializers.UUIDField(allow_null=True)
    tool = serializers.CharField(allow_null=True)
    actor = serializers.CharField(allow_null=True)
    conversation = serializers.CharField(allow_null=True)
    status = serializers.CharField(allow_null=True, help_text="The call's status as this event left it.")
    reason = serializers.CharField(allow_null=True, help_text="The reason for that status, or a refused turn's code.")
    previous_status = serializers.CharField(allow_null=True)


class FeedPageSerializer(serializers.Serializer):
    results = FeedEventSerializer(many=True)
    cursor = serializers.CharField(help_text="Keep it, also from an empty page, and send it as `after`.")
    more = serializers.BooleanField(help_text="Whether to ask again at once. It can be true on an empty page.")


class Events(KeyedView):
    scopes = ("audit",)

    @extend_schema(
        summary="The app's audit events, oldest first", parameters=[FeedQuerySerializer], responses=FeedPageSerializer
    )
    def get(self, request: KeyedRequest) -> Response:
        # With a misspelt `after`, a reader would get the first page for ever.
        refuse_other_parameters(request, ["after", "limit"])
        query = FeedQuerySerializer(data=request.query_params)
        query.is_valid(raise_exception=True)
        page = feed.read(self.caller.app, **query.validated_data, actor=self.caller.actor)
        return Response(FeedPageSerializer(page).data)
