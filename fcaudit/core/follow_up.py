"""What a commit calls for. All of it is a shortcut: if the process dies first, the sweeper finds the same work."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from fcaudit.core.calls import Call, Ready, Waiting
from fcaudit.core.transitions import Transition


@dataclass
class FollowUp:
    # A worker should start these.
    to_run: list[Call] = field(default_factory=list)
    # A request that waits for one of these has something to do.
    news: list[Call] = field(default_factory=list)
    # These have ended, and other calls may be waiting for that.
    awaited: list[Call] = field(default_factory=list)
    # What these wait for may have ended during the commit, too early to see them.
    to_advance: list[Call] = field(default_factory=list)


def after(transitions: Iterable[Transition]) -> FollowUp:
    found = FollowUp()
    for transition in transitions:
        before, call = transition.before, transition.after
        if before and before.state == call.state:
            continue
        if isinstance(call.state, Ready) and not call.run_by_app:
            # A retry lies ahead, and the workers' poll finds it when it is due.
            found.to_run += [] if call.attempts.count else [call]
        elif isinstance(call.state, Waiting) and (call.duplicate_of or call.review.decided_by):
            found.to_advance.append(call)
        elif before and (call.ended or isinstance(call.state, Ready)):
            found.news.append(call)
            # One that had ended as `unknown` may have gained repeats since, without being marked.
            if call.ended and (call.awaited or before.ended):
                found.awaited.append(call)
    return found
