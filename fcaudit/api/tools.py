from typing import Any

from django.http import HttpResponse
from drf_spectacular.utils import OpenApiParameter
from pydantic import BaseModel
from rest_framework.request import Request

from fcaudit import dialects
from fcaudit.api.base import KeyedView, answer
from fcaudit.api.openapi import route
from fcaudit.checks.definition.fields import ToolFields
from fcaudit.errors import RequestError
from fcaudit.models import Tool
from fcaudit.registry import tools
from fcaudit.shapes import Shape

_DECLARED = ("description", "parameters", "effect")


class RegisteredTool(ToolFields):
    name: str
    version: int
    warnings: list[str] = []


class ToolList(BaseModel):
    tools: list[dict[str, Any]]
    warnings: list[str]


class ImportBody(Shape):
    dialect: str
    tools: Any


class ImportReport(BaseModel):
    tools: list[str]
    created: list[str]
    updated: list[str]
    defaulted_to_write: list[str]
    warnings: list[str]


def _shown(tool: Tool) -> dict[str, Any]:
    return {"name": tool.name, "version": tool.current.number, **tool.current.definition}


class Tools(KeyedView):
    scopes = ("tools",)

    @route(
        "The app's tools: in full, or as one provider's declarations",
        {200: ToolList},
        parameters=(OpenApiParameter("dialect", str, enum=dialects.NAMES),),
        operation_id="tools_list",
    )
    def get(self, request: Request) -> HttpResponse:
        registered = [_shown(tool) for tool in tools.active(self.caller.app)]
        if "dialect" not in request.query_params:
            return answer({"tools": registered, "warnings": []})
        offered = [{name: tool[name] for name in ("name", *_DECLARED)} for tool in registered if tool["enabled"]]
        try:
            exported = dialects.get(request.query_params["dialect"]).write_tools(offered)
        except dialects.DialectError as error:
            raise RequestError(str(error)) from None
        return answer({"tools": exported.tools, "warnings": exported.warnings})


class ToolDetail(KeyedView):
    scopes = ("tools",)

    @route("A tool's current definition", {200: RegisteredTool})
    def get(self, request: Request, name: str) -> HttpResponse:
        return answer(_shown(tools.find(self.caller.app, name)))

    @route("Register a tool, or a new version of it", {200: RegisteredTool, 201: RegisteredTool}, ToolFields)
    def put(self, request: Request, name: str) -> HttpResponse:
        saved = tools.put(self.caller.app, name, self.clean_document(), by=self.caller.by)
        return answer(_shown(saved.tool) | {"warnings": saved.warnings}, 201 if saved.created else 200)

    @route("Retire a tool; its history stays", {204: None})
    def delete(self, request: Request, name: str) -> HttpResponse:
        tools.retire(self.caller.app, name, by=self.caller.by)
        return HttpResponse(status=204)


class ToolImport(ToolDetail):
    """Its other methods serve a tool that is itself named `import`."""

    @route("Register a provider's declarations, keeping each known tool's policy", {200: ImportReport}, ImportBody)
    def post(self, request: Request, name: str) -> HttpResponse:
        body = self.body(ImportBody)
        try:
            imported = dialects.get(body.dialect).read_tools(body.tools)
        except dialects.DialectError as error:
            raise RequestError(str(error), code="invalid_definition") from None
        documents = [(tool["name"], {key: tool[key] for key in _DECLARED if key in tool}) for tool in imported.tools]
        saved = tools.put_all(self.caller.app, documents, by=self.caller.by, keep_policy=True)
        return answer(
            {
                "tools": [one.tool.name for one in saved],
                "created": [one.tool.name for one in saved if one.created],
                "updated": [one.tool.name for one in saved if one.changed and not one.created],
                "defaulted_to_write": [one.tool.name for one in saved if one.defaulted],
                "warnings": imported.warnings + [warning for one in saved for warning in one.warnings],
            }
        )
