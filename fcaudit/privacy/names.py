"""The review pages count the tool and argument names that models make up, and a model may put an id in one."""

import re

from django.db.models import F

from fcaudit.audit.tombstones import ERASED
from fcaudit.models import App, MissingParameter, Problem, Report, RollupCursor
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


def forget(app: App, mention: re.Pattern[str]) -> None:
    """Inside a transaction, after the calls that used those names have been erased."""
    # A count that was prepared from the calls as they stood before is now thrown away.
    RollupCursor.objects.update(revision=F("revision") + 1)
    book = _Forgetting(app.pk)
    names = list(filter(mention.search, book.stored.values_list("name", flat=True)))
    if names:
        book.forget(names)
    parameters, problems = MissingParameter.objects.filter(app=app), Problem.objects.filter(app=app)
    for name in set(filter(mention.search, parameters.values_list("name", flat=True))):
        parameters.filter(name=name).delete()
        names.append(name)
    for path in set(filter(mention.search, problems.filter(reason="unexpected_field").values_list("path", flat=True))):
        problems.filter(reason="unexpected_field", path=path).update(path=ERASED)
        names.append(path)
    for name in names:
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
