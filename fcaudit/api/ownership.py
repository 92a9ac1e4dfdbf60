from typing import Any

import django_filters
from django.http import HttpResponse
from pydantic import BaseModel, Field
from rest_framework.request import Request

from fcaudit.api import pages
from fcaudit.api.base import KeyedView, answer
from fcaudit.api.openapi import route
from fcaudit.errors import Forbidden
from fcaudit.models import Ownership, Resolver
from fcaudit.registry import ownership
from fcaudit.shapes import Id, Shape


class OwnershipRecord(Shape):
    resource_type: Id
    resource_id: Id
    owner: Id


class RecordsBody(Shape):
    records: list[OwnershipRecord] = Field(max_length=ownership.BATCH)


class RecordCount(BaseModel):
    count: int


class RecordPage(BaseModel):
    results: list[OwnershipRecord]
    next: str | None


class ResolverBody(Shape):
    handler: Any
    timeout_s: float = Field(3, gt=0, le=30)


class RegisteredResolver(ResolverBody):
    resource_type: str
    warnings: list[str] = []


class RecordFilters(django_filters.FilterSet):
    resource_type = pages.Exact()
    resource_id = pages.Exact()
    owner = pages.Exact()


class _Records(KeyedView):
    scopes = ("ownership",)

    def records(self) -> list[ownership.Record]:
        records = [ownership.Record(**vars(record)) for record in self.body(RecordsBody).records]
        for record in records:
            self.caller.must_speak_for(record.owner)
        return records


class Records(_Records):
    @route("List ownership records", {200: RecordPage}, parameters=pages.parameters(RecordFilters))
    def get(self, request: Request) -> HttpResponse:
        records = Ownership.objects.filter(app=self.caller.app, revoked_at=None)
        if self.caller.actor is not None:
            records = records.filter(owner=self.caller.actor)
        return answer(pages.page(request, RecordFilters, records, _shown_records))

    @route("Add ownership records, all or none", {200: RecordCount}, RecordsBody)
    def post(self, request: Request) -> HttpResponse:
        return answer({"count": ownership.add(self.caller.app, self.records(), by=self.caller.by)})


class Revocations(_Records):
    @route("Revoke ownership records", {200: RecordCount}, RecordsBody)
    def post(self, request: Request) -> HttpResponse:
        return answer({"count": ownership.revoke(self.caller.app, self.records(), by=self.caller.by)})


class ResolverDetail(KeyedView):
    scopes = ("ownership",)

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        super().initial(request, *args, **kwargs)
        if self.caller.actor is not None:
            raise Forbidden("A resolver answers for every actor, and this key is bound to one.", code="wrong_actor")

    @route("A resource type's resolver", {200: RegisteredResolver})
    def get(self, request: Request, type: str) -> HttpResponse:
        return answer(_shown_resolver(ownership.find_resolver(self.caller.app, type)))

    @route("Have a handler answer for a type", {200: RegisteredResolver, 201: RegisteredResolver}, ResolverBody)
    def put(self, request: Request, type: str) -> HttpResponse:
        body, app = self.body(ResolverBody), self.caller.app
        resolver, created, warnings = ownership.put_resolver(app, type, body.handler, body.timeout_s, by=self.caller.by)
        return answer(_shown_resolver(resolver) | {"warnings": warnings}, 201 if created else 200)

    @route("Go back to ownership records for a type", {204: None})
    def delete(self, request: Request, type: str) -> HttpResponse:
        ownership.delete_resolver(self.caller.app, type, by=self.caller.by)
        return HttpResponse(status=204)


def _shown_records(records: list[Ownership]) -> list[dict[str, str]]:
    return [{name: getattr(record, name) for name in ownership.Record._fields} for record in records]


def _shown_resolver(resolver: Resolver) -> dict[str, Any]:
    return {"resource_type": resolver.resource_type, "handler": resolver.handler, "timeout_s": resolver.timeout_s}
