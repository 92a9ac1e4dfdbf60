"""The review pages count the tool and argument names that models make up, and a model may put an id in one."""

import re
from dataclasses import dataclass
from typing import Any

from django.db.models import F, QuerySet

from fcaudit.audit.tombstones import ERASED
from fcaudit.models import App, Call, MissingParameter, Problem, Rejection, Report, RollupCursor, UnknownName
from fcaudit.models.fields import to_json
from fcaudit.review.namebook import NameBook


class _Forgetting(NameBook):
    def forget(self, names: list[str]) -> None:
        for name in names:
            self._heads.update(self.stored.filter(name=name).values_list("head", flat=True))
            self.stored.filter(name=name).delete()
            followers = self.stored.filter(head=name, kind="invented")
            self._heads.update(followers.values_list("name", flat=True))
            followers.update(head=F("name"))
        self.save()


@dataclass(frozen=True)
class Names:
    tools: list[str]
    parameters: list[str]
    paths: list[str]

    def all(self) -> list[str]:
        return [*self.tools, *self.parameters, *self.paths]


def holding(app: App, actor: str) -> Names:
    """The names that hold the id, but for those that another actor's call uses: they are that actor's."""
    spellings = "|".join(map(re.escape, {actor, to_json(actor)[1:-1]}))
    # Any punctuation may join the words of a name.
    mention = re.compile(rf"(?<![^\W_])(?:{spellings})(?![^\W_])")
    others = Call.objects.filter(app=app, actor__isnull=False).exclude(actor=actor)

    def mentioning(column: str, rows: QuerySet[Any]) -> list[str]:
        return sorted(set(filter(mention.search, rows.filter(app=app).values_list(column, flat=True))))

    tools = mentioning("name", UnknownName.objects.all())
    parameters = mentioning("name", MissingParameter.objects.all())
    paths = mentioning("path", Problem.objects.filter(reason="unexpected_field"))
    return Names(
        [name for name in tools if not others.filter(tool=name).exists()],
        [name for name in parameters if not _send_argument(others, name)],
        [path for path in paths if not _were_rejected_at(others, app, path)],
    )


def _send_argument(calls: QuerySet[Call], name: str) -> bool:
    # SQLite's search ignores letter case, so it only narrows the choice.
    likely = calls.filter(undeclared__contains=to_json(name)).values_list("undeclared", flat=True)
    return any(name in undeclared for undeclared in likely.iterator(100))


def _were_rejected_at(calls: QuerySet[Call], app: App, path: str) -> bool:
    problems = Problem.objects.filter(app=app, reason="unexpected_field", path=path)
    return Rejection.objects.filter(app=app, problem__in=problems, call__in=calls).exists()


def forget(app: App, actor: str) -> None:
    """Inside a transaction, after the calls that used those names have been erased."""
    # A count that was prepared from the calls as they stood before is now thrown away.
    RollupCursor.objects.update(revision=F("revision") + 1)
    names = holding(app, actor)
    if names.tools:
        _Forgetting(app.pk).forget(names.tools)
    for name in names.parameters:
        MissingParameter.objects.filter(app=app, name=name).delete()
    for path in names.paths:
        Problem.objects.filter(app=app, reason="unexpected_field", path=path).update(path=ERASED)
    for name in names.all():
        _forget_in_reports(app, name)


def _forget_in_reports(app: App, name: str) -> None:
    for report in Report.objects.filter(app=app, content__contains=to_json(name)):
        report.content = _without(report.content, name)
        report.save(update_fields=["content"])


def _without(value: object, name: str) -> object:
    if isinstance(value, dict):
        return {key: _without(part, name) for key, part in value.items()}
    if isinstance(value, list):
        return [_without(part, name) for part in value]
    return ERASED if value == name else value
