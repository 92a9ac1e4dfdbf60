"""`createapp`, `loadtools`, `loadowners` and `replay`, run as an operator runs them."""

import json
import re

import openpyxl
import pytest
from django.core.management import CommandError, call_command

from tests.support.api import ok, verdicts
from tests.support.tools import REFUND, refund


def test_createapp_ends_with_a_key_and_refuses_a_name_in_use(server):
    key = server.quickly("createapp", "shop").splitlines()[-1]
    assert key.startswith("fca_")
    with pytest.raises(CommandError, match="already exists"):
        call_command("createapp", "shop")


def test_tools_load_all_or_none(app, server, tmp_path):
    file = tmp_path / "tools.yaml"
    file.write_text(f"- {json.dumps(REFUND | {'name': 'refund'})}\n- name: close\n  timeout_s: soon\n")
    with pytest.raises(CommandError, match=r"line 2.*timeout_s"):
        call_command("loadtools", "--app", app.name, file)
    assert ok(app.get("tools"))["tools"] == []

    file.write_text(file.read_text().replace("soon", "5"))
    assert "no effect was given: close" in server.quickly("loadtools", "--app", app.name, file)
    assert [tool["name"] for tool in ok(app.get("tools"))["tools"]] == ["close", "refund"]


@pytest.fixture
def load_over_refund(app, server, tmp_path):
    """Loads entries over a guarded `refund`. Gives the output, the fields that it calls removed, and the tool."""
    handler = {"type": "http", "url": "http://127.0.0.1/refund", "headers": {"Authorization": "hunter2"}}
    app.tool("refund", **REFUND, roles=["staff"], handler=handler)

    def load(entries, *flags):
        (tmp_path / "tools.json").write_text(json.dumps(entries))
        said = server.quickly("loadtools", "--app", app.name, tmp_path / "tools.json", *flags)
        assert "hunter2" not in said
        return said, re.findall(r"refund: removed `(.+?)`", said), ok(app.get("tools/refund"))

    return load


BARE = {"name": "refund", "description": "Reworded.", "parameters": REFUND["parameters"]}


def test_a_bare_declaration_keeps_its_policy_whatever_its_neighbours_say(load_over_refund):
    for neighbour in ({}, {"effect": "read"}, {"roles": ["staff"]}):
        _, removed, tool = load_over_refund([BARE, {"name": "ping"} | neighbour])
        assert (tool["resources"], tool["key"], tool["roles"]) == (REFUND["resources"], REFUND["key"], ["staff"])
        assert (tool["description"], removed) == ("Reworded.", [])


def test_a_definition_replaces_its_tool_and_each_removed_field_is_named(load_over_refund):
    entry = BARE | {"key": REFUND["key"], "timeout_s": 5, "handler": {"type": "http", "url": "http://127.0.0.1/refund"}}
    _, removed, tool = load_over_refund([entry])
    assert (removed, tool["roles"], tool["key"]) == (["roles", "resources", "handler.headers"], [], REFUND["key"])
    assert load_over_refund([entry])[1] == []


@pytest.mark.parametrize("entry", [BARE, {"type": "function", "function": BARE}], ids=["plain", "openai"])
def test_replace_takes_the_file_for_the_whole_truth(app, load_over_refund, entry):
    app.tool("ping")
    said, removed, tool = load_over_refund([entry], "--replace")
    assert removed == ["handler", "timeout_s", "roles", "resources", "key"]
    assert (tool["resources"], tool["key"], tool["roles"]) == ([], [], [])
    assert "left as they are: ping." in said


def test_owners_load_all_or_none(app, server, tmp_path):
    file = tmp_path / "owners.csv"
    rows = "".join(f"u-7;{n:06};ticket\r\n" for n in range(12_000))
    text = f"\ufeffTicket owners\r\n\r\nOwner;Resource ID;Resource Type\r\n{rows}"
    file.write_text(f"{text}u-7;;ticket\r\n")
    with pytest.raises(CommandError, match="line 12004"):
        call_command("loadowners", "--app", app.name, file)
    assert ok(app.get("ownership"))["results"] == []

    file.write_text(text)
    assert "12,000" in server.quickly("loadowners", "--app", app.name, file)
    app.tool("refund", **REFUND)
    assert verdicts(app.turn(refund("000007"), refund("7"), mode="check")) == ["allowed", "not_found"]


def test_a_type_that_no_tool_would_match_is_warned_of(app, tmp_path, capsys):
    file = tmp_path / "owners.csv"
    file.write_text("resource_type,resource_id,owner\nticket,1,a\nticket,2,a\nTicket.,3,a\ntikcet,4,a\n")
    twin = "Warning: No tool names the resource_type 'Ticket.' (records: 1). It is not the same type as 'ticket'."
    call_command("loadowners", "--app", app.name, file)
    assert capsys.readouterr().err.splitlines() == [twin]

    app.tool("refund", **REFUND)
    call_command("loadowners", "--app", app.name, file)
    stray = "Warning: No tool names the resource_type 'tikcet' (records: 1)."
    assert capsys.readouterr().err.splitlines() == [twin, stray]


def test_owners_load_from_a_sheet_as_it_shows_them(app, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["resource_type", "resource_id", "owner"])
    book.active.append(["ticket", 7, "u-7"])
    book.copy_worksheet(book.active)["B2"].number_format = "000000"
    book.save(tmp_path / "owners.xlsx")
    call_command("loadowners", "--app", app.name, tmp_path / "owners.xlsx", "--sheet", "Sheet Copy")
    app.tool("refund", **REFUND)
    assert verdicts(app.turn(refund("000007"), refund("7"), mode="check")) == ["allowed", "not_found"]


def test_replay_records_verdicts_and_runs_nothing(app, refunds, tmp_path, capsys):
    def turn(call):
        proposal = [{"name": call[0], "arguments": call[1]}]
        return json.dumps({"actor": "u-7", "dialect": "plain", "mode": "execute", "run": "1", "proposal": proposal})

    file = tmp_path / "log.jsonl"
    file.write_text("\n".join([turn(refund()), "{broken", turn(refund(amount=90)), "", turn(refund(amount=80))]))
    for _ in range(2):
        with pytest.raises(CommandError):
            call_command("replay", "--app", app.name, file)
        said = capsys.readouterr()
        table = [line.split()[:-1] for line in said.out.split("\n\n")[1].splitlines()[1:]]
        assert table == [["blocked", "out_of_range", "2"], ["allowed", "1"]]
        assert "line 2" in said.err
    assert (len(ok(app.get("calls"))["results"]), refunds.received) == (3, [])
