"""`fcaudit verifyexport`: checks an export with the public key alone. It loads neither Django nor any setting."""

import json
import re
from argparse import ArgumentParser
from collections.abc import Iterable, Mapping
from hashlib import sha256
from pathlib import Path
from typing import Any

from fcaudit.audit import proofs
from fcaudit.audit.proofs import BadInput, Broken, Chain, event_name, read_checkpoint

HELP = "Verify a file from exportaudit. It needs no database, data directory or secret."
_KEY = re.compile(r"[0-9a-f]{64}")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE")
    parser.add_argument("--public-key", required=True, metavar="KEY", help="64 hex digits, or a file that holds them")
    parser.add_argument("--checkpoint", metavar="FILE", help="a checkpoint kept elsewhere, which the export must reach")


def main(arguments: list[str]) -> str | None:
    """Gives what is wrong, for `sys.exit`."""
    parser = ArgumentParser("fcaudit verifyexport", description=HELP)
    add_arguments(parser)
    options = parser.parse_args(arguments)
    return run(options.file, options.public_key, options.checkpoint)


def run(file: str, key: str, checkpoint: str | None) -> str | None:
    try:
        public_key = _public_key(key)
        kept = read_checkpoint(checkpoint, public_key) if checkpoint else None
        with Path(file).open("rb") as lines:
            print(f"The export is intact: {verify(lines, public_key, kept)}")
    except Broken as fault:
        return f"The export is not intact. {fault}"
    except BadInput as error:
        return str(error)
    except OSError as error:
        return f"Cannot read {error.filename}: {error.strerror}."
    return None


def _public_key(given: str) -> str:
    key = given.strip().lower()
    if not _KEY.fullmatch(key) and Path(given).is_file():
        key = Path(given).read_text("utf-8-sig", "replace").strip().lower()
    if not _KEY.fullmatch(key):
        raise BadInput("--public-key takes 64 hex digits, or a file that holds them and nothing else.")
    return key


def verify(lines: Iterable[bytes], public_key: str, kept: Mapping[str, Any] | None = None) -> str:
    """Gives what the export holds, in words."""
    contents: _WholeTrail | _OneActor | None = None
    whole, ended, number = sha256(), False, 0
    for number, line in enumerate(filter(bytes.strip, lines), 1):
        try:
            item = json.loads(line)
            if contents is None:
                contents = _contents_under(item, public_key, kept)
            elif ended:
                raise Broken(None, f"Line {number} was added after the end.")
            elif ended := item["type"] == "end":
                contents.finish()
                _check_end(item, whole.hexdigest(), public_key)
            else:
                contents.take(item)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            raise Broken(None, f"Line {number} is not a line of an export.") from None
        # Hashed as it was written, whatever line endings the file has been given since.
        whole.update(proofs.encode(item).encode() + b"\n" if line[-2:] != b"}\n" or number == 1 else line)
    if contents is None or not ended:
        raise Broken(None, f"It is cut off after line {number}.")
    return contents.summary()


class _WholeTrail:
    """Every event is there, so the chain is worked out again from the first."""

    def __init__(self, public_key: str, kept: Mapping[str, Any] | None) -> None:
        self._chain = Chain(public_key, kept)

    def take(self, item: dict[str, Any]) -> None:
        if item["type"] == "checkpoint":
            self._chain.close(item)
            return
        misfit = None
        if item["seq"] is not None:
            text = proofs.encode([item[name] for name in proofs.EVENT_FIELDS])
            misfit = self._chain.follow(item["seq"], item["id"], text, item["chain"])
        _check_event(item, misfit)

    def finish(self) -> None:
        self._chain.finish()

    def summary(self) -> str:
        return f"{_counted(self._chain.seq, 'sealed record')}."


class _OneActor:
    """The events between the actor's are left out, so the chain cannot be followed. The last line vouches for them."""

    def __init__(self, header: dict[str, Any], public_key: str, kept: Mapping[str, Any] | None) -> None:
        self._whose = f"the actor {header['actor']!r} in the app {header['app']!r}"
        self._public_key, self._kept = public_key, kept
        self._sealed = self._unsealed = self._ownership = self._checkpoint = 0

    def take(self, item: dict[str, Any]) -> None:
        if item["type"] == "ownership":
            self._ownership += 1
        elif item["type"] == "checkpoint":
            if not proofs.is_signed(self._public_key, proofs.checkpoint_statement(item), item["signature"]):
                raise Broken(None, "Its checkpoint was changed, or was not signed with this key.")
            self._checkpoint = item["seq"]
            self._compare_with_kept(item["seq"], item["head"])
        else:
            _check_event(item)
            self._compare_with_kept(item["seq"], item["chain"])
            self._sealed += item["seq"] is not None
            self._unsealed += item["seq"] is None

    def _compare_with_kept(self, seq: int | None, link: str | None) -> None:
        if self._kept and seq == self._kept["seq"] and link not in (None, self._kept["head"]):
            raise Broken(seq, f"Record {seq} is not the one that the given checkpoint signed.")

    def finish(self) -> None:
        if self._kept and self._kept["seq"] > self._checkpoint:
            ends = f"Its trail ends at record {self._checkpoint}"
            raise Broken(None, f"{ends}, before the given checkpoint: the export is older, or the trail was cut off.")

    def summary(self) -> str:
        unsealed = f", {self._unsealed:,} not sealed yet" if self._unsealed else ""
        return (
            f"{_counted(self._sealed, 'sealed record')}{unsealed} and {_counted(self._ownership, 'ownership record')}"
            f" of {self._whose}, as of checkpoint {self._checkpoint}.\n"
            "It is one actor's part of the trail. Only a whole export shows that no record is missing from the chain."
        )


def _counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'' if count == 1 else 's'}"


def _contents_under(header: dict[str, Any], public_key: str, kept: Mapping[str, Any] | None) -> _WholeTrail | _OneActor:
    if header.get("type") not in (proofs.WHOLE_EXPORT, proofs.ACTOR_EXPORT) or header.get("version") != 1:
        raise BadInput("This is not a file from fcaudit exportaudit.")
    if header["public_key"] != public_key:
        raise BadInput("This export was signed with another key than the one given.")
    if header["type"] == proofs.ACTOR_EXPORT:
        return _OneActor(header, public_key, kept)
    return _WholeTrail(public_key, kept)


def _matches(value: Any, salt: str, digest: str) -> bool:
    return proofs.salted(bytes.fromhex(salt), proofs.content_hash(proofs.encode(value))) == digest


def _check_event(event: dict[str, Any], problem: str | None = None) -> None:
    """`problem` is one that the caller has found. A row with a part withheld has no salt to check it with."""
    seq, has_whole_row = event["seq"], "row" in event and event["row_salt"] is not None
    if has_whole_row and not _matches(list(event["row"].values()), event["row_salt"], event["row_digest"]):
        problem = problem or "has a row that was changed"
    has_data = event["data"] is not None or event["data_digest"] is not None
    checkable = has_data and not event.get("data_erased")
    if checkable and not _matches(event["data"], event.get("data_salt", ""), event["data_digest"]):
        problem = problem or "has data that was changed"
    if problem:
        raise Broken(seq, f"{event_name(seq, event['id'], event)} {problem}.")


def _check_end(end: dict[str, Any], whole: str, public_key: str) -> None:
    """This signature covers what the chain cannot: that no row is left out, and that each erasure was a real one."""
    signed = proofs.statement("export", [whole, end["at"], end["faults"]])
    has_additions = end.keys() != {"type", "sha256", "at", "faults", "signature"}
    if has_additions or end["sha256"] != whole or not proofs.is_signed(public_key, signed, end["signature"]):
        raise Broken(None, "The file is not the one that its last line signed: something was left out or changed.")
    if end["faults"]:
        raise Broken(None, f"The trail was already damaged when it was exported. {end['faults'][0]}")
