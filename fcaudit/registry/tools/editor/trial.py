"""The editor's Try button: the gate's real checks judge a made-up call under the draft.

They read the app's real ownership records, business keys and caps. Nothing is run or stored.
"""

import json
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from uuid import UUID, uuid4

from django import forms
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from fcaudit import engine
from fcaudit.core import candidates, checks
from fcaudit.core.calls import Json, Origin
from fcaudit.core.candidates import Candidate, TurnContext
from fcaudit.core.rule_results import NO_RULE_RESULTS, RuleResults
from fcaudit.core.snapshot import Snapshot, Steps
from fcaudit.core.verdicts import Block, Duplicate
from fcaudit.engine import catalog
from fcaudit.models import App
from fcaudit.policy.definition import ToolDefinition
from fcaudit.providers.dialects import ProposedCall
from fcaudit.registry.keys import names_in
from fcaudit.registry.tools.backtest import judge, rejudging
from fcaudit.registry.tools.editor.inputs import JsonObject, TextBox, code_box

_BLANKS = {"integer": 1, "number": 1, "boolean": False, "array": [], "object": {}}


class TrialForm(forms.Form):
    prefix = "trial"

    arguments = TextBox(
        label=_("Arguments"), required=False, widget=code_box(5), help_text=_("JSON, as a model would send it.")
    )
    actor = TextBox(label=_("User"), required=False, help_text=_("The actor's id, for ownership and caps."))
    facts = JsonObject(
        label=_("Facts"), required=False, widget=code_box(3), help_text=_("What each fact's read would give, by name.")
    )
    roles = TextBox(label=_("Roles"), required=False, help_text=_("The user's roles, with commas between them."))
    context = JsonObject(
        label=_("Context"), required=False, widget=code_box(2), help_text=_("The object that the app vouches for.")
    )
    said = TextBox(
        label=_("What the user said"),
        required=False,
        widget=forms.Textarea({"rows": 2}),
        help_text=_("One message on each line."),
    )

    def __init__(self, data: Any, initial: Json | None) -> None:
        super().__init__(data, initial=initial)
        # It is drawn beside the editor's form, and sent with it.
        for field in self.fields.values():
            field.widget.attrs |= {"form": "editor", "autocomplete": "off"}


def blanks(tool: ToolDefinition) -> Json:
    """What a `TrialForm` starts with: the required arguments, ready to be filled in."""
    properties = tool.parameters.get("properties", {})
    arguments = {name: _blank(properties.get(name)) for name in tool.parameters.get("required", [])}
    return {"arguments": json.dumps(arguments, indent=2, ensure_ascii=False)}


def _blank(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return ""
    return schema["enum"][0] if schema.get("enum") else _BLANKS.get(str(schema.get("type")), "")


@dataclass(frozen=True)
class Trial:
    verdict: judge.Verdict
    problems: list[str]
    rulings: RuleResults
    # As the handler would get them, if they were corrected.
    corrected: Json | None
    # The call that this one would repeat.
    original: UUID | None
    missing_facts: list[str]
    # The types of resource that only the app's resolver could vouch for.
    unchecked: list[str]


def of(app: App, tool: ToolDefinition, given: dict[str, Any]) -> Trial:
    """`given` is the cleaned data of a `TrialForm`."""
    setup, facts = rejudging.with_drafts(catalog.of(app), {tool.name: tool}), given["facts"] or {}
    turn_context = TurnContext(
        app=setup,
        origin=Origin(app_id=app.pk, created_at=timezone.now(), actor=given["actor"] or None, mode="execute"),
        turn_id=uuid4(),
        claim_run=uuid4().hex,
        roles=names_in(given["roles"]),
        said=given["said"].splitlines(),
        context=given["context"],
    )
    candidate = candidates.read(turn_context, ProposedCall(tool.name, given["arguments"], {}))
    missing = [fact.name for fact in tool.rulebook.facts if fact.name not in facts]
    unchecked = {one.type for one in candidate.resources if one.type in setup.catalog.resolvers}
    candidate = replace(
        candidate,
        resources=tuple(one for one in candidate.resources if one.type not in unchecked),
        facts=facts,
        fact_failures=dict.fromkeys(missing, Block("facts_unavailable")),
    )
    judgement = engine.current().perform_now(app.pk, partial(_judge, candidate))
    verdict = judge.verdict_of(judgement)
    return Trial(
        verdict=verdict,
        problems=[problem.sentence() for problem in verdict.problems] if verdict.status == "blocked" else [],
        rulings=judgement.rulings or NO_RULE_RESULTS,
        corrected=candidate.arguments if candidate.checked.fixups else None,
        original=judgement.verdict.first.id if isinstance(judgement.verdict, Duplicate) else None,
        missing_facts=missing if judgement.rulings else [],
        unchecked=sorted(unchecked),
    )


def _judge(candidate: Candidate, snapshot: Snapshot) -> Steps[checks.Judgement]:
    yield list(checks.needs(judge.CHECKS, candidate, snapshot))
    return judge.judge(candidate, snapshot)
