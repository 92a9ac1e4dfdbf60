from typing import Literal

from django.http import HttpResponse
from pydantic import BaseModel, Field
from rest_framework.request import Request

from fcaudit.api.base import KeyedView, answer
from fcaudit.api.openapi import route
from fcaudit.review import rollup, unknown


class UnknownName(BaseModel):
    name: str
    count: int
    distance: int = Field(description="Edits from `tool`, or else from the name around which the group formed.")
    echo_of: str | None = Field(description="The tool whose earlier result had this name as a field.")


class NameGroup(BaseModel):
    kind: Literal["typo", "variant", "echoed", "invented"]
    tool: str | None = Field(description="For a typo or a variant, the tool that was meant.")
    count: int
    names: list[UnknownName]
    advice: str


class NameGroups(BaseModel):
    results: list[NameGroup]
    complete: bool = Field(description="False while a backlog of calls is still being counted.")


class UnknownNames(KeyedView):
    scopes = ("audit",)

    @route("Unknown tool names in groups, commonest first", {200: NameGroups})
    def get(self, request: Request) -> HttpResponse:
        complete, app_id, actor = rollup.catch_up(10), self.caller.app.pk, self.caller.actor
        groups = unknown.of_app(app_id) if actor is None else unknown.of_actor(app_id, actor)
        return answer({"results": groups, "complete": complete})
