"""Stage 6: is there room under each of the tool's caps?"""

from collections.abc import Mapping
from decimal import Decimal
from typing import Annotated, Any

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from fcaudit.core import amounts
from fcaudit.core.candidates import Candidate, Position
from fcaudit.core.checks.base import ClaimCheck
from fcaudit.core.claims import EXACT, Spend
from fcaudit.core.needs import UseOfCap
from fcaudit.core.snapshot import Snapshot
from fcaudit.core.verdicts import PASS, Block, Pass
from fcaudit.policy.definition.fields import (
    MOST_ITEMS,
    DefinitionError,
    Fields,
    PathText,
    Seconds,
    SourceText,
    argument_path,
)
from fcaudit.policy.definition.values import Cap, Setting
from fcaudit.policy.problems import Problem
from fcaudit.policy.schema.compiled import Schema
from fcaudit.reasons import Reason
from fcaudit.reasons import gettext_noop as _


class CapFields(Fields):
    sum: PathText | None = None
    sum_of: SourceText | None = None
    per: list[PathText] = Field([], max_length=MOST_ITEMS)
    max: int | float = Field(ge=0, le=10**18)
    window_s: Seconds | None = None

    @model_serializer(mode="wrap")
    def _without_unused_sum_of(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Stored caps lack the field, and loading an unchanged file must not make a new version of their tool."""
        return {name: value for name, value in serialize(self).items() if name != "sum_of" or value is not None}


def _caps(caps: list[CapFields], schema: Schema | None) -> tuple[Cap, ...]:
    return tuple(_cap(f"caps[{index}]", cap, schema) for index, cap in enumerate(caps))


def _cap(field: str, cap: CapFields, schema: Schema | None) -> Cap:
    if cap.sum is not None and cap.sum_of is not None:
        raise DefinitionError(f"{field}.sum_of: a cap has either sum or sum_of, not both.")
    if cap.sum_of == "":
        raise DefinitionError(f"{field}.sum_of: it is empty.")
    return Cap(
        sum_of=cap.sum_of,
        sum=None if cap.sum is None else argument_path(f"{field}.sum", cap.sum, schema),
        per=tuple("actor" if text == "actor" else argument_path(f"{field}.per", text, schema) for text in cap.per),
        max=Decimal(repr(cap.max)),
        window_s=cap.window_s,
    )


class CapsHaveRoom(ClaimCheck):
    settings = [Setting("caps", Annotated[list[CapFields], Field(max_length=MOST_ITEMS)], default=[], compile=_caps)]
    reasons = {
        "cap_exceeded": Reason(
            stage=6,
            fault="policy",
            retryable=False,
            message="This call would pass a limit.",
            headline=_("Over a cap"),
            meaning=_("The call would have passed a cap."),
            remedy=_("Look for one request split into many, or raise the cap."),
        ),
    }

    def needs(self, candidate: Candidate) -> list[UseOfCap]:
        return [UseOfCap(spend.bucket, cap.window_s) for cap, spend in candidate.claim.charges]

    def decide(self, candidate: Candidate, position: Position, snapshot: Snapshot) -> Pass | Block:
        problems = list(candidate.claim.uncountable)
        for cap, spend in candidate.claim.charges:
            spent = snapshot.use_of(UseOfCap(spend.bucket, cap.window_s)).spent
            if EXACT.add(spent, 0 if spend.is_charged else spend.amount) > cap.max:
                problems.append(excess(cap, spend))
        return Block("cap_exceeded", problems) if problems else PASS


def computed_excess(
    candidate: Candidate, counted: Mapping[str, Decimal], position: Position, snapshot: Snapshot
) -> Block | None:
    """Whether these amounts, by bucket, would pass a cap that has `sum_of`. The check of the rules works them out."""
    charged, problems = amounts.recorded(candidate.rulings, candidate.turn_context.app), []
    for version in candidate.versions:
        for cap, bucket in version.request.computed:
            if bucket not in counted:
                continue
            more = EXACT.subtract(counted[bucket], charged.get(bucket, 0))
            # A call keeps the room that it was given, unless the cap has been edited since.
            if bucket in charged and more <= 0 and (cap, bucket) in candidate.request.computed:
                continue
            if EXACT.add(_spent(candidate, UseOfCap(bucket, cap.window_s), position, snapshot), more) > cap.max:
                problems.append(excess(cap, Spend(bucket, counted[bucket])))
    return Block("cap_exceeded", problems) if problems else None


def _spent(candidate: Candidate, use: UseOfCap, position: Position, snapshot: Snapshot) -> Decimal:
    if candidate.in_log is None:
        return snapshot.use_of(use).spent
    total = candidate.in_log.spent[use]
    for call in position.ahead:
        if call.status == "allowed":
            total = EXACT.add(total, amounts.recorded(call.rulings, candidate.turn_context.app).get(use.bucket, 0))
    return total


def excess(cap: Cap, spend: Spend) -> Problem:
    """It gives the cap, not what is left of it, which could reveal what others have spent."""
    seconds = "second" if cap.window_s == 1 else "seconds"
    window = f" within {cap.window_s:,.10g} {seconds}" if cap.window_s else ""
    if cap.sum_of:
        # The amount is left out too, as it may come from a redacted value, or from a read that the model may not see.
        sentence = f"Added to that of any earlier calls, its amount would bring the total over {cap.max}{window}."
        return Problem("cap_exceeded", "$", f"a total of at most {cap.max}{window}", "a larger total", sentence)
    if cap.sum is None:
        calls = "call" if cap.max == 1 else "calls"
        state = "has been reached" if spend.amount == 1 else "leaves no room for this one"
        sentence = f"The limit of {cap.max} such {calls}{window} {state}."
        return Problem("cap_exceeded", "$", f"at most {cap.max} such {calls}{window}", "one more", sentence)
    amount = int(spend.amount) if spend.amount == int(spend.amount) else float(spend.amount)
    expected = f"a total of at most {cap.max}{window}, earlier calls included"
    sentence = f"Added to that of any earlier calls, {cap.sum.text} would bring the total over {cap.max}{window}."
    return Problem("cap_exceeded", cap.sum.text, expected, amount, sentence)
