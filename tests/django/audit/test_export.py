"""An export is checked with the public key alone."""

import json
import subprocess
import sys

import pytest

from fcaudit.audit import offline


@pytest.fixture(scope="module")
def exported(recorded, tmp_path_factory):
    file = tmp_path_factory.mktemp("exported") / "trail.jsonl"
    recorded.server.quickly("exportaudit", file)
    return file, recorded.server.quickly("checkpoint", "--public-key").strip()


def test_it_verifies_with_no_database_or_data_directory(recorded, exported, tmp_path):
    file, key = exported
    command = [sys.executable, "-m", "fcaudit", "verifyexport", file, "--public-key", key]
    command += ["--checkpoint", recorded.checkpoint]
    done = subprocess.run(command, env={"HOME": str(tmp_path)}, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "intact" in done.stdout
    assert not list(tmp_path.iterdir())
    assert file.stat().st_mode & 0o077 == 0


def test_it_holds_each_call_once_as_it_stands(recorded, exported):
    items = map(json.loads, exported[0].read_text().splitlines())
    calls = [item["row"] for item in items if item.get("call_id") and "row" in item]
    statuses = {name: [call["status"] for call in calls if call["id"] == one] for name, one in recorded.ids.items()}
    assert (statuses["paid"], statuses["blocked"], statuses["held"]) == (["succeeded"], ["blocked"], ["held"])
    assert "u-8" not in exported[0].read_text()


def edited(lines, needle, change):
    place = next(place for place, line in enumerate(lines) if needle in line)
    item = json.loads(lines[place])
    change(item)
    return [*lines[:place], json.dumps(item, separators=(",", ":")), *lines[place + 1 :]]


PAID = '"told":{"output":{"ok"'
CHANGES = {
    "row": (lambda lines: edited(lines, PAID, lambda one: one["row"].update(actor="u-9")), "call {paid}) has a row"),
    "event": (lambda lines: edited(lines, PAID, lambda one: one.update(by="x")), "call {paid}) does not fit"),
    "data": (lambda lines: edited(lines, "by phone", lambda one: one.update(data=None)), "call {approved}) has data"),
    "row left out": (lambda lines: edited(lines, PAID, lambda one: one.pop("row")), "left out or changed"),
    "passed off as erased": (
        lambda lines: edited(lines, "by phone", lambda one: one.update(data=None, data_erased=True)),
        "left out or changed",
    ),
    "checkpoint": (lambda lines: edited(lines, '"checkpoint"', lambda one: one.update(at="")), "not signed with this"),
    "line deleted": (lambda lines: [lines[0], *lines[2:]], "Record 1 is missing"),
    "line repeated": (lambda lines: [*lines[:2], *lines[1:]], "does not fit"),
    "line added": (lambda lines: [*lines, lines[1]], "added after the end"),
    "line garbled": (lambda lines: [lines[0], "[]", *lines[1:]], "Line 2 is not"),
    "cut off": (lambda lines: lines[:-1], "cut off"),
    "another file": (lambda lines: ['{"id": 1}'], "not a file from fcaudit"),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_is_named(recorded, exported, tmp_path, name):
    (file, key), (change, expected) = exported, CHANGES[name]
    (tmp_path / "changed").write_text("\n".join(change(file.read_text().splitlines())) + "\n")
    assert expected.format(**recorded.ids) in offline.main([str(tmp_path / "changed"), "--public-key", key])


def test_files_as_windows_saves_them(exported, tmp_path):
    file, key = exported
    (tmp_path / "trail").write_text(file.read_text() + "\n", "utf-8-sig", newline="\r\n")
    (tmp_path / "key").write_text(key.upper() + "\n", "utf-8-sig", newline="\r\n")
    assert offline.main([str(tmp_path / "trail"), "--public-key", str(tmp_path / "key")]) is None


def test_a_wrong_key_or_path_is_explained(exported):
    file, key = exported
    assert "another key" in offline.main([str(file), "--public-key", "ab" * 32])
    assert "64 hex digits" in offline.main([str(file), "--public-key", "abc"])
    assert "Cannot read" in offline.main([f"{file}.missing", "--public-key", key])
