"""The whole trail as JSON Lines, in the form that `offline` checks."""

from collections.abc import Callable, Iterable, Iterator
from hashlib import sha256
from typing import Any

from django.utils import timezone

from fcaudit.audit import proofs, signing, stored, verification
from fcaudit.audit.digests import COVERED
from fcaudit.audit.tombstones import ERASED
from fcaudit.audit.verification import CHECKPOINT, Findings
from fcaudit.models import Call, Turn

OWN_COLUMNS = ("seq", "id", "chain", "data", "erasure_mac")
_PARTS = {
    "own": OWN_COLUMNS,
    "event": proofs.EVENT_FIELDS,
    "signed": CHECKPOINT,
    "called": COVERED[Call],
    "turn": COVERED[Turn],
}
_SELECTED = ", ".join(stored.columns(names, "event" if part == "own" else part) for part, names in _PARTS.items())
# A call or turn goes with the last event that changed it.
_EVENTS = (
    f"SELECT {_SELECTED} FROM fcaudit_event event LEFT JOIN fcaudit_checkpoint signed ON signed.seq = event.seq"
    " LEFT JOIN fcaudit_call called ON called.id = event.call_id AND called.revision = event.revision"
    " LEFT JOIN fcaudit_turn turn ON turn.id = event.turn_id"
    f" AND (event.previous_digest IS NOT NULL OR coalesce(turn.body_digest, '') <> '{ERASED}')"
)


def write(emit: Callable[[str], object]) -> Findings:
    """A damaged trail is exported too. Its last line then says, under the signature, what is wrong."""
    with stored.snapshot():
        findings = verification.verify()
        for line in signed_lines(_items(), findings.faults):
            emit(line)
    return findings


def signed_lines(items: Iterable[dict[str, Any]], faults: list[str]) -> Iterator[str]:
    """A line for each item, and a last one that signs them all. `faults` may grow until then."""
    whole = sha256()
    for item in items:
        line = proofs.encode(item) + "\n"
        whole.update(line.encode())
        yield line
    end = {"sha256": whole.hexdigest(), "at": timezone.now(), "faults": faults}
    signature = signing.sign(proofs.statement("export", end.values()))
    yield proofs.encode({"type": "end", **end, "signature": signature}) + "\n"


def _items() -> Iterator[dict[str, Any]]:
    yield {"type": proofs.WHOLE_EXPORT, "version": 1, "public_key": signing.public_key()}
    for which in ("event.seq IS NOT NULL ORDER BY event.seq", "event.seq IS NULL ORDER BY event.id"):
        for row in stored.stream(f"{_EVENTS} WHERE {which}"):
            parts, start = [], 0
            for names in _PARTS.values():
                parts.append(row[start : (start := start + len(names))])
            own, event, checkpoint, call, turn = parts
            yield event_item(own, event) | row_item(Call, call) | row_item(Turn, turn)
            if checkpoint[0] is not None:
                yield {"type": "checkpoint", **dict(zip(CHECKPOINT, checkpoint, strict=True))}


def event_item(own: tuple[Any, ...], event: tuple[Any, ...]) -> dict[str, Any]:
    seq, event_id, chain, data, erasure_mac = own
    item = {"type": "event", "seq": seq, "id": event_id, "chain": chain}
    item |= dict(zip(proofs.EVENT_FIELDS, stored.event_values(event), strict=True))
    item["data"] = None if data is None else stored.json_value(data)
    if erasure_mac is not None:
        item["data_erased"] = True
    elif data is not None:
        item["data_salt"] = _salt(item["data"])
    return item


def row_item(model: type[Call | Turn], row: tuple[Any, ...]) -> dict[str, Any]:
    if row[0] is None:
        return {}
    values = stored.row_values(model, row)
    return {"row": dict(zip(COVERED[model], values, strict=False)), "row_salt": _salt(values)}


def _salt(value: Any) -> str:
    return signing.salt(proofs.content_hash(proofs.encode(value))).hex()
