"""What a commit calls for. All of it is a shortcut: if the process dies first, the sweeper finds the same work."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from uuid import UUID

from fcaudit.core.calls import Call, Ready, Running, Waiting
from fcaudit.core.transitions import Transition


@dataclass
class FollowUp:
    # A worker should start these.
    to_run: list[Call] = field(default_factory=list)
    # A request that waits for one of these has something to do.
    news: list[Call] = field(default_factory=list)
    # These have ended, and other calls may be waiting for that.
    awaited: list[Call] = field(default_factory=list)
    # These have left their lines, so others may be at the front.
    out_of_line: list[Call] = field(default_factory=list)
    # These may be able to move: what they wait for has ended, or may have during the commit, too early to see them.
    to_advance: list[UUID] = field(default_factory=list)


def after(transitions: Iterable[Transition]) -> FollowUp:
    found = FollowUp()
    for transition in transitions:
        before, call = transition.before, transition.after
        if before and before.in_line and not call.in_line:
            found.out_of_line.append(call)
        elif before and call.in_line and not before.in_line and isinstance(call.state, Waiting):
            found.to_advance.append(call.id)
        if before and before.state == call.state:
            # Requests learn of a call's facts from the call itself.
            found.news += [call] if before.rulings.facts != call.rulings.facts else []
        elif isinstance(call.state, Ready) and not call.run_by_app:
            # A retry lies ahead, and the workers' poll finds it when it is due.
            found.to_run += [] if call.attempts.count else [call]
        elif isinstance(call.state, Waiting):
            # A new call that waits for others of its turn is moved when they end.
            found.to_advance += [call.id] if before or call.duplicate_of or not call.waits_for else []
        elif before and not isinstance(call.state, Running):
            found.news.append(call)
            # One that had ended as `unknown` may have gained repeats since, without being marked.
            if call.ended and (call.awaited or before.ended):
                found.awaited.append(call)
        if call.fact_for and call.ended:
            found.to_advance.append(call.fact_for)
    return found
