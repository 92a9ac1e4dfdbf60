"""A write that had not ended when a backup was made may have run since. It must not run again."""

from fcaudit.execution import endings, flow
from fcaudit.execution.steps import Step
from fcaudit.models import Call, Status

_WHY = "It had not ended when the backup was made, and may have run since."


def doubt_unended_writes(by: str) -> int:
    """Each becomes `unknown`, and keeps its key until a person settles it. Gives how many there were."""
    # Latest first, or ending a call would skip those that wait for it, as if they were known not to have run.
    writes = Call.objects.filter(ended_at=None, is_write=True, duplicate_of=None).order_by("-id")
    return sum(flow.apply(call_id, by, _doubt)[1] for call_id in list(writes.values_list("id", flat=True)))


def _doubt(step: Step) -> None:
    if not step.call.ended:
        unknown = endings.unsuccessful(step.change.now, Status.UNKNOWN, "worker_lost", _WHY)
        # Only a call that has had an attempt can be settled.
        step.end(unknown | {"attempts": max(1, step.call.attempts)}, "restored")
