"""What a call's state means, in a sentence for its page. The remedies are the same as on the other pages."""

from typing import TYPE_CHECKING, NamedTuple

from django.utils.translation import gettext_lazy as _

from fcaudit.core.checks import REASONS

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise


class StateAdvice(NamedTuple):
    meaning: "StrOrPromise"
    remedy: "StrOrPromise"


ADVICE = {name: StateAdvice(_(reason.meaning), _(reason.remedy)) for name, reason in REASONS.items()}

# For calls that have no reason, and for the one status that matters more than its reason.
BY_STATUS = {
    "succeeded": StateAdvice(_("The call passed the gate and ran."), ""),
    "returned": StateAdvice(
        _("The app ran the call and gave a result. The gate cannot tell whether the tool did its job."),
        _("To tell a success from a refusal, give the tool succeeded_when or refused_when."),
    ),
    "allowed": StateAdvice(_("The call passed every check. It was sent in check mode, so it did not run."), ""),
    "held": StateAdvice(
        _("The call is waiting for a person's decision."),
        _("Once it is approved, it is checked again, and runs if it still passes."),
    ),
    "queued": StateAdvice(_("The call is waiting for its turn to start."), ""),
    "running": StateAdvice(_("The call is running."), ""),
    "unknown": StateAdvice(
        _("This write may or may not have happened."),
        _("Look it up by the call's id in the system behind the tool, then record what you found."),
    ),
}

UNDECLARED_UNKNOWN = StateAdvice(
    _("This call may or may not have been carried out. Its tool's effect is undeclared, so it can be run again."),
    _("It needs no settling. If a repeat could do harm, make the tool a write."),
)
UNDECLARED_REPEAT = StateAdvice(
    _("This call repeats an earlier one. It was not stopped, because its tool's effect was undeclared."), ""
)
_REPEAT_NOT_STOPPED = StateAdvice(
    _("The same call had already been made, and the repeat was not stopped."),
    _("Does the tool read or write? If nobody has said, answer on a call's page. If it is observed, turn observe off."),
)
AWAITS_USER = StateAdvice(
    _("The call is waiting for the user's answer."), _("Only the user can give it, through the app.")
)

FIXUPS = {
    "empty_arguments": _("empty arguments were read as {}"),
    "decoded_twice": _("twice-encoded JSON was decoded"),
    "fence_removed": _("a Markdown fence was removed"),
    "whole_number": _("a whole number lost its decimals"),
    "null_dropped": _("a null was dropped"),
    "empty_dropped": _("an empty string was dropped"),
    "coerced": _("it was read as the declared type"),
    "normalized": _("it was normalized"),
    "field_dropped": _("an undeclared field was dropped"),
}


def on(status: str, reason: str | None) -> StateAdvice | None:
    return BY_STATUS.get(status) or ADVICE.get(reason or "")


def on_would_block(reason: str | None) -> StateAdvice | None:
    """For a call that was let through. The advice on a duplicate that was stopped says that nothing ran twice."""
    return _REPEAT_NOT_STOPPED if reason == "duplicate" else ADVICE.get(reason or "")
