"""Stage 7: does the call keep the business's rules, and has the user said yes?"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from fcaudit.core import amounts, facts, repeated_blocks, rule_variables
from fcaudit.core.calls import Observed
from fcaudit.core.candidates import Candidate, Position
from fcaudit.core.checks import caps
from fcaudit.core.checks.approval import hold_s
from fcaudit.core.checks.base import PolicyCheck
from fcaudit.core.facts import Facts
from fcaudit.core.needs import Need
from fcaudit.core.rule_results import RuleResult, RuleResults
from fcaudit.core.rule_variables import RuleVariables
from fcaudit.core.snapshot import Snapshot
from fcaudit.core.verdicts import PASS, Block, Hold, Pass, Postpone, Ruled, RuleProblem, without_details
from fcaudit.policy.definition.fields import MOST_ITEMS, SourceText
from fcaudit.policy.definition.rulebooks import FactFields, FactName, RuleFields
from fcaudit.policy.definition.values import Setting
from fcaudit.policy.problems import Problem
from fcaudit.policy.redaction import MASK
from fcaudit.policy.rules import Expression, ExpressionError, Rule, Scope, Template
from fcaudit.reasons import Reason
from fcaudit.reasons import gettext_noop as _

_MOST_FACTS = 20


class RulesAreKept(PolicyCheck):
    # These three refer to each other, so `parse_rulebook` compiles them together, as `tool.rulebook`.
    settings = [
        Setting("facts", Annotated[dict[FactName, FactFields], Field(max_length=_MOST_FACTS)], default={}),
        Setting("rules", Annotated[list[RuleFields], Field(max_length=MOST_ITEMS)], default=[]),
        Setting("confirm", SourceText | None, default=None),
    ]
    reasons = {
        "rule_failed": Reason(
            stage=7,
            fault="policy",
            retryable=True,
            message="This call breaks a rule.",
            headline=_("Breaks a rule"),
            meaning=_("The call broke a business rule."),
            remedy=_("State the rule in the tool's description, so that the model knows it first."),
        ),
        "rule_error": Reason(
            stage=7,
            fault="policy",
            retryable=False,
            message="A rule could not be checked, so the call was not run.",
            headline=_("Rule could not be checked"),
            meaning=_("A business rule gave an error, or no boolean."),
            remedy=_("Read the error on a call's page. Guard a value that may be absent with has()."),
        ),
        "facts_unavailable": Reason(
            stage=7,
            fault="gate",
            retryable=True,
            message="What the rules need to know is not available, so the call was not run.",
            headline=_("Facts not available"),
            meaning=_("A fact that the rules need could not be read."),
            remedy=_("Open a call to see which read failed, or have the model make that read first."),
        ),
        "facts_changed": Reason(
            stage=7,
            fault="business",
            retryable=True,
            message="Things changed after this call was agreed to, so it was not run.",
            headline=_("Changed after it was agreed"),
            meaning=_(
                "When the call was to start, the question or the reasons for review were not those that the "
                "person had seen."
            ),
            remedy=_(
                "Let the model ask again. If it is common, keep fast-changing values out of questions and review "
                "messages."
            ),
        ),
        "confirmation_required": Reason(
            stage=8,
            fault="policy",
            retryable=False,
            message="The user must confirm this call.",
            headline=_("Needs the user's yes"),
            meaning=_("The call needs the user's confirmation."),
            remedy=_("Have the app put questions to the user before you turn observe off."),
        ),
        "user_declined": Reason(
            stage=8,
            fault="policy",
            retryable=False,
            message="The user said no to this call.",
            headline=_("Declined by the user"),
            meaning=_("The user said no."),
            remedy=_("Read the conversation to see what the model misunderstood."),
        ),
    }

    def needs(self, candidate: Candidate) -> Iterator[Need[Any]]:
        # A new call that must wait is judged later, and reads its conversation then.
        is_judged_later = candidate.seen_by is None and _must_wait(candidate, Position())
        for one in _with_rules(candidate):
            yield from () if is_judged_later else rule_variables.needs(one)
            yield from repeated_blocks.needs(candidate)
        yield from amounts.needs(candidate)

    def decide(self, candidate: Candidate, position: Position, snapshot: Snapshot) -> Pass | Block | Postpone | Ruled:
        if not (versions := _with_rules(candidate)):
            return PASS
        if _must_wait(candidate, position):
            return Postpone()
        try:
            judges = [_Judge(one, RuleVariables(one, position, snapshot)) for one in versions]
        except ExpressionError as error:
            return without_details(Block("rule_error", [RuleProblem("rule_error", "", str(error))]))

        first = next((judge for judge in judges if judge.candidate is candidate), None)
        results = first.results if first else ()
        later = tuple(one for judge in judges for one in judge.results if one not in results)
        rulings = replace(candidate.rulings, rules=results, present_rules=later)
        if first and candidate.facts is None:
            rulings = replace(rulings, facts=first.known.calls)
        observed = next(filter(None, (judge.observed() for judge in judges)), None)
        counted = _counted(candidate, judges, position)
        is_secret = any(judge.masked_scope for judge in judges)
        rulings = amounts.record(rulings, counted, candidate.turn_context.app, is_secret=is_secret)
        block = next(filter(None, (judge.block() for judge in judges)), None)
        # Before any hold, so that nobody is asked about a call that a cap has no room for.
        if block := block or caps.computed_excess(candidate, counted, position, snapshot):
            return Ruled(block, rulings, observed)
        try:
            question = _once(words for judge in judges for words in judge.question())
            review = _once(words for judge in judges for words in judge.review())
        except ExpressionError as error:
            block = without_details(Block("rule_error", [RuleProblem("rule_error", "confirm", str(error))]))
            return Ruled(block, rulings, observed)
        return Ruled(*_hold(candidate, question, review, rulings), observed)


def _counted(candidate: Candidate, judges: Sequence["_Judge"], position: Position) -> dict[str, Decimal]:
    """What the call now counts in each bucket of the caps that have `sum_of`."""
    before = amounts.recorded(candidate.rulings, candidate.turn_context.app)
    # If a refund of 300 timed out, the order may now show nothing left to refund because that attempt went through.
    found = dict(before) if position.in_doubt else {}
    for judge in judges:
        for cap, bucket in judge.candidate.request.computed:
            if isinstance(amount := judge.amounts.get(cap.sum_of), Decimal):
                found[bucket] = max(amount, found.get(bucket, amount))
    return before | found


class _Words(NamedTuple):
    """A text that is put to a person."""

    # The rule whose message it is. Empty for `confirm`.
    rule: str
    true: str
    # With masks for redacted values.
    shown: str
    # Whether it has values, and whether the person can read any of them.
    has_masks: bool
    has_readable: bool


def _once(texts: Iterable[_Words]) -> list[_Words]:
    """Without duplicates: the two versions of an edited tool mostly ask the same."""
    return list({(words.rule, words.true): words for words in texts}.values())


def _hold(
    candidate: Candidate, question: Sequence[_Words], review: Sequence[_Words], rulings: RuleResults
) -> tuple[Pass | Block | Hold, RuleResults]:
    """The user is asked first. A yes or an approval covers the words that were put to that person, and no others."""
    assert candidate.tool
    earlier, digest = candidate.rulings, candidate.turn_context.app.digest
    expires_s = hold_s(candidate.tool)
    asked, asked_digest = " ".join(one.shown for one in question), digest("question", [one.true for one in question])
    messages, digests = (
        tuple(one.shown for one in review),
        tuple(digest("review", one.rule, one.true) for one in review),
    )

    if candidate.approved:
        rulings = replace(rulings, review=earlier.for_reviewer)
        if earlier.review_digests:
            is_covered = set(digests) <= set(earlier.review_digests)
        else:
            # No rule asked the reviewer, or an earlier release held the call and kept only the words.
            seen = {(one.name, one.message) for one in earlier.asking_for_review if one.message in earlier.for_reviewer}
            is_covered = {(one.rule, one.shown) for one in review} <= seen
        if not is_covered:
            rulings = replace(rulings, review_at_start=messages)
    if question and earlier.confirmation and asked_digest != earlier.question_digest:
        rulings = replace(rulings, question_at_start=asked)
    if rulings.review_at_start or rulings.question_at_start is not None:
        return Block("facts_changed"), rulings

    if question and not earlier.confirmation:
        if any(one.has_masks for one in question) and not any(one.has_readable for one in question):
            problem = RuleProblem(
                "rule_error", "confirm", "The question would show only masks, so nobody can answer it."
            )
            return without_details(Block("rule_error", [problem])), rulings
        return Hold(expires_s, "user"), replace(rulings, question=asked, question_digest=asked_digest)
    if review and not candidate.approved:
        return Hold(expires_s), replace(rulings, review=messages, review_digests=digests)
    return PASS, rulings


def _with_rules(candidate: Candidate) -> list[Candidate]:
    return [one for one in candidate.versions if one.tool and one.tool.rulebook]


def _must_wait(candidate: Candidate, position: Position) -> bool:
    """Facts are fetched just before the call starts, and `calls` is read once the earlier calls have ended."""
    if position.has_claimed or candidate.turn_context.origin.mode == "check" or candidate.facts is not None:
        return False
    return bool(candidate.tool and candidate.tool.rulebook.facts) or candidate.reads_calls


def _facts(candidate: Candidate, seen: RuleVariables) -> Facts:
    if candidate.facts is None:
        return facts.from_conversation(candidate, seen)
    true = dict(candidate.facts)
    masked = true if candidate.masked_facts is None else dict(candidate.masked_facts)
    return Facts(true, masked, failures=dict(candidate.fact_failures))


class _Judge:
    """Rules are judged by the true values. The words that are kept and shown are made from the masked ones."""

    def __init__(self, candidate: Candidate, seen: RuleVariables) -> None:
        assert candidate.tool
        self.candidate, self.rulebook, self.redact = candidate, candidate.tool.rulebook, candidate.tool.redact
        self.known = known = _facts(candidate, seen)
        self.scope, self.unreadable = seen.scope(known.true), seen.unreadable
        has_masks = candidate.proposed.arguments != candidate.arguments or known.true != known.masked
        has_masks = has_masks or seen.masks_inputs
        self.masked_scope: Scope | None = seen.masked_scope(known.masked) if has_masks else None
        self.results = tuple(map(self._result, self.rulebook.rules))
        # By the text of each cap's `sum_of`: its value, or why it has none.
        self.amounts: dict[str | None, Decimal | Block] = {
            one.text: self._amount(f"caps[{index}].sum_of", one) for index, one in self.rulebook.amounts.items()
        }

    def block(self) -> Block | None:
        enforced = [one for one in self.results if not one.observe]
        uncountable = next((one for one in self.amounts.values() if isinstance(one, Block)), None)
        return self.known.failure_of(self.rulebook.required_facts) or _block(enforced) or uncountable

    def observed(self) -> Observed | None:
        failure = self.known.failure_of(self.known.failures.keys() - self.rulebook.required_facts)
        return _as_observed([one for one in self.results if one.observe], failure)

    def question(self) -> list[_Words]:
        always = [self._put("", self.rulebook.confirm)] if self.rulebook.confirm else []
        return [*self._messages("confirm"), *always]

    def review(self) -> list[_Words]:
        return self._messages("review")

    def _messages(self, otherwise: str) -> list[_Words]:
        pairs = zip(self.rulebook.rules, self.results, strict=True)
        return [self._put(rule.name, rule.message) for rule, result in pairs if result.asks_for(otherwise)]

    def _result(self, rule: Rule) -> RuleResult:
        result = RuleResult(rule.name, "passed", rule.otherwise, rule.observe)
        if self.known.failure_of(rule.facts):
            return result._replace(result="not_judged")
        if unreadable := sorted(rule.uses & self.unreadable.keys()):
            return result._replace(result="error", message=str(self.unreadable[unreadable[0]]))
        try:
            if rule.require.holds(self.scope):
                return result
            values = self._shown_values(rule.message, set_apart=rule.otherwise != "block")
            return result._replace(result="broken", message=self._masked(rule.message.filled(values)))
        except ExpressionError as error:
            return result._replace(result="error", message=self._words(error))

    def _amount(self, field: str, expression: Expression) -> Decimal | Block:
        if failure := self.known.failure_of(expression.facts):
            return failure
        try:
            amount = expression.number(self.scope)
        except ExpressionError as error:
            return without_details(Block("rule_error", [RuleProblem("rule_error", field, self._words(error))]))
        if amount is None or amount < 0:
            sentence = "A limit applies to this call's amount, which is not a number of 0 or more."
            return Block(
                "cap_exceeded", [Problem("cap_exceeded", "$", "an amount of 0 or more", "another value", sentence)]
            )
        return amount

    def _put(self, rule: str, template: Template) -> _Words:
        try:
            true = template.filled(template.values(self.scope, set_apart=True))
            values = self._shown_values(template, set_apart=True)
        except ExpressionError as error:
            raise ExpressionError(self._words(error)) from None
        is_mask = [self._masked(value) == MASK for value in values]
        return _Words(rule, true, self._masked(template.filled(values)), any(is_mask), not all(is_mask))

    def _shown_values(self, template: Template, *, set_apart: bool) -> list[str]:
        true = template.values(self.scope, set_apart=set_apart)
        if not self.masked_scope:
            return true
        masked = template.values(self.masked_scope, MASK, set_apart=set_apart)
        # `size(args.card)` would be the length of the mask, which is not what the call does.
        return [one if one == real or MASK in one else MASK for one, real in zip(masked, true, strict=True)]

    def _masked(self, words: str) -> str:
        return self.redact.text(words, self.candidate.arguments)

    def _words(self, error: ExpressionError) -> str:
        """An error may quote any value."""
        return "It could not be evaluated. The cause may hold a redacted value." if self.masked_scope else str(error)


def _broken(results: Sequence[RuleResult], otherwise: str) -> set[str]:
    return {one.name for one in results if (one.result, one.otherwise) == ("broken", otherwise)}


def _block(results: Sequence[RuleResult]) -> Block | None:
    blocking = _broken(results, "block")
    if problems := [RuleProblem("rule_failed", one.name, one.message) for one in results if one.name in blocking]:
        return Block("rule_failed", problems)
    if problems := [RuleProblem("rule_error", one.name, one.message) for one in results if one.result == "error"]:
        return without_details(Block("rule_error", problems))
    return None


def _as_observed(results: Sequence[RuleResult], failure: Block | None) -> Observed | None:
    if block := failure or _block(results):
        return Observed(block.reason, tuple(problem.as_json() for problem in block.problems))
    for otherwise, reason in (("confirm", "confirmation_required"), ("review", "approval_required")):
        if _broken(results, otherwise):
            return Observed(reason)
    return None
