"""The items of `calls` and `said`. Each keeps what rules have worked out from it, for the conversation's next turn.

An item never changes: a call that is settled or erased becomes a new item. What it keeps is freed together with it.
"""

from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from typing import Any, TypeVar

Result = TypeVar("Result")

# A hundred rules must not keep a hundred copies of a large result.
_MOST_KEPT = 12


class HistoryItem:
    @cached_property
    def kept(self) -> dict[Hashable, Any]:
        return {}


class EarlierCall(HistoryItem, dict[str, Any]):
    """It has `tool`, `arguments`, `status` and `result`."""


class EarlierMessage(HistoryItem, str):
    pass


def worked_out(items: Iterable[Any], purpose: Hashable, work: Callable[[int, Any], Result]) -> list[Result]:
    """`work(index, item)` for each item. An item of the history gives what it kept for this purpose at this index."""
    results = []
    for index, item in enumerate(items):
        kept = item.kept if isinstance(item, HistoryItem) else {}
        found = kept.get(purpose)
        if found is None or found[0] != index:
            if len(kept) >= _MOST_KEPT:
                kept.clear()
            found = kept[purpose] = index, work(index, item)
        results.append(found[1])
    return results
