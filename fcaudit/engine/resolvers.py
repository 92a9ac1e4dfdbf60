"""Asks an app's resolvers who owns what. One that hangs costs only that app's calls, and only so many at once."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any
from uuid import uuid4

from django.conf import settings

from fcaudit.core.apps import AppSetup
from fcaudit.core.needs import Need, ResolvedOwnership
from fcaudit.core.traces import TraceContext
from fcaudit.engine import catalog
from fcaudit.engine.database import threads
from fcaudit.engine.handlers.attempts import Attempt
from fcaudit.engine.handlers.by_type import HandlerRunner

# For a Python resolver's process to come free.
_START_WITHIN_S = 2
# An app's resolvers together may have this many times the open requests that one may.
_APP_SHARE = 3


class Resolvers:
    """Counts the open requests. Only the engine's loop uses it."""

    def __init__(self, runner: HandlerRunner) -> None:
        self._runner = runner
        self._open_for_resolver: Counter[tuple[int, str]] = Counter()
        self._open_for_app: Counter[int] = Counter()

    async def ask(
        self, app_id: int, questions: Sequence[ResolvedOwnership], trace: TraceContext | None
    ) -> dict[Need[Any], Any]:
        """An answer for every question, from one request to each resolver. The questions are about one actor."""
        app = catalog.in_memory(app_id) or await threads.run(catalog.last_known, app_id)
        ids = defaultdict[str, dict[str, None]](dict)
        for question in questions:
            ids[question.resource_type][question.resource_id] = None
        requests = (self._request(app, questions[0].actor, kind, list(ids[kind]), trace) for kind in ids)
        replies = dict(zip(ids, await asyncio.gather(*requests), strict=True))
        said = {question: replies[question.resource_type].get(question.resource_id) for question in questions}
        clear = ("owned", "forbidden", "not_found")
        return {question: answer if answer in clear else "resolver_unavailable" for question, answer in said.items()}

    async def _request(
        self, app: AppSetup, actor: str | None, resource_type: str, ids: list[str], trace: TraceContext | None
    ) -> dict[str, Any]:
        resolver, name, most = (
            app.catalog.resolvers.get(resource_type),
            (app.id, resource_type),
            settings.FCAUDIT_RESOLVER_SLOTS,
        )
        if resolver is None or self._open_for_resolver[name] >= most or self._open_for_app[app.id] >= _APP_SHARE * most:
            return {}
        question = {"actor": actor, "resource_type": resource_type, "resource_ids": ids}
        attempt = Attempt(
            id=str(uuid4()),
            app=app.name,
            actor=actor,
            tool=resource_type,
            arguments=question,
            body=question,
            signing_secrets=app.signing_secrets,
            timeout_s=resolver.timeout_s,
            not_after=time.time() + resolver.timeout_s + _START_WITHIN_S,
            trace=trace,
        )
        self._open_for_resolver[name] += 1
        self._open_for_app[app.id] += 1
        try:
            result = (await self._runner.run(resolver.handler, attempt)).result
        finally:
            self._open_for_resolver[name] -= 1
            self._open_for_app[app.id] -= 1
        # A subclass of dict marks a repeated key, which leaves the answer unclear.
        return result if type(result) is dict else {}
