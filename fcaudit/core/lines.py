"""Keeps facts fresh. Writes stand in a line for each resource, and one with facts fetches them only at the front.

A write takes its place in all its lines in one commit, so two writes have the same order in every line that they share.
It leaves them when it ends or is held.
"""

from fcaudit.core.calls import Call
from fcaudit.core.candidates import Candidate
from fcaudit.core.needs import LineFor
from fcaudit.core.snapshot import Snapshot
from fcaudit.core.transitions import JoinLine


def of(candidate: Candidate) -> list[LineFor]:
    """Only the types of resource that some write with facts names have lines, so other writes pay nothing."""
    app, tool = candidate.circumstances.app, candidate.tool
    if tool is None or not tool.is_write or candidate.circumstances.origin.mode == "check":
        return []
    lined = [one for one in candidate.resources if tool.rulebook.facts or one.type in app.catalog.types_with_facts]
    return [LineFor(resource) for resource in sorted({app.digest("line", one.type, one.id) for one in lined})]


def waited_in(candidate: Candidate, call: Call) -> list[LineFor]:
    """Read anew for this call. An older reading may show it at the front, in a place that it has since left."""
    return [LineFor(line.resource, (call.id, call.revision)) for line in of(candidate)]


def joining(candidate: Candidate, snapshot: Snapshot) -> list[JoinLine]:
    return [JoinLine(line.resource, snapshot[line].length + 1) for line in of(candidate)]
