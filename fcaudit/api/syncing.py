from collections import Counter
from typing import Annotated, Any

from django.http import HttpResponse
from pydantic import Field
from rest_framework.request import Request

from fcaudit.api.base import KeyedView, answer
from fcaudit.api.openapi import route
from fcaudit.api.tools import ImportReport
from fcaudit.checks.jsontext import printable
from fcaudit.errors import RequestError
from fcaudit.registry import merging
from fcaudit.shapes import Shape


class SyncBody(Shape):
    tools: Annotated[list[dict[str, Any]], Field(max_length=10_000, description="Definitions, each with its `name`.")]
    overwrite: bool = Field(False, description="Also replace policy that was set elsewhere, and revive retired tools.")

    def documents(self) -> merging.Documents:
        if not all(isinstance(tool.get("name"), str) for tool in self.tools):
            raise RequestError("tools: each needs a `name`.", code="invalid_definition")
        for name, count in Counter(tool["name"] for tool in self.tools).most_common(1):
            if count > 1:
                raise RequestError(f"tools: '{printable(name, 128)}' is there twice.", code="invalid_definition")
        return [(tool["name"], tool) for tool in self.tools]


class ToolSync(KeyedView):
    scopes = ("tools",)

    @route("Register tools from code, keeping what was set elsewhere", {200: ImportReport}, SyncBody)
    def post(self, request: Request) -> HttpResponse:
        body = self.body(SyncBody)
        merged = merging.sync(self.caller.app, body.documents(), by=self.caller.by, overwrite=body.overwrite)
        return answer(
            {
                "tools": [one.tool.name for one in merged.saved],
                "created": [one.tool.name for one in merged.saved if one.created],
                "updated": [one.tool.name for one in merged.saved if one.changed and not one.created],
                "defaulted_to_write": [one.tool.name for one in merged.saved if one.defaulted],
                "warnings": merged.warnings,
            }
        )
