"""One actor's export verifies offline, and holds nothing of anyone else."""

import json
from datetime import UTC, datetime

import pytest
from django.core.management import CommandError, call_command
from django.db import connection
from django.test.utils import CaptureQueriesContext

from fcaudit.audit import actor_export, offline, sealing, signing
from fcaudit.engine.store import bulk
from fcaudit.models import App, Call, Claim, Event, Turn
from tests.support.admin import text_of, visitor
from tests.support.tools import REFUND, refund
from tests.support.trail import drop_triggers

ANA, BEN = "ana@example.com", "ben@example.com"
CHAT = {"conversation": "c", "run": "r"}


@pytest.fixture
def shop(app, endpoint):
    """Ana and Ben both use the ticket that everyone owns."""
    app.tool("refund", **REFUND, key_ttl_s=3600, handler=endpoint().handler)
    owned = [("TKT-ANA", ANA), ("TKT-BEN", BEN), ("TKT-ALL", "*")]
    records = [{"resource_type": "ticket", "resource_id": ticket, "owner": owner} for ticket, owner in owned]
    app.post("ownership", json={"records": records}).raise_for_status()
    return app


@pytest.fixture
def file(tmp_path):
    return tmp_path / "ana.jsonl"


def export(app, file, actor=ANA):
    call_command("exportaudit", file, app=app.name, actor=actor)
    return [json.loads(line) for line in file.read_text().splitlines()]


def complaint(file, *options):
    return offline.main([str(file), "--public-key", signing.public_key(), *map(str, options)])


def rows(items, kind):
    return [item["row"] for item in items if "row" in item and item[f"{kind}_id"]]


def test_it_holds_all_of_one_actors_records_and_nothing_of_anothers(server, shop, file, capsys, monkeypatch):
    monkeypatch.setattr(actor_export, "_ROWS_AT_ONCE", 2)
    bens = [shop.call(*refund(ticket, reason="a wedding"), actor=BEN) for ticket in ("TKT-BEN", "TKT-ALL")]
    anas = [shop.call(*refund(ticket), actor=ANA, **CHAT) for ticket in ("TKT-ANA", "TKT-ANA", "TKT-ALL")]
    shop.turn(actor=ANA)
    bens += [shop.call(*refund("TKT-ANA"), actor=other, **CHAT) for other in (BEN, ANA.upper(), None)]
    bens.append(server.new_app().call(*refund(), actor=ANA))

    items = export(shop, file)

    assert complaint(file) is None
    assert f"1 ownership record of the actor '{ANA}'" in capsys.readouterr().out
    assert [(row["id"], row["reason"]) for row in rows(items, "call")] == list(
        zip([call["id"] for call in anas], [None, "duplicate", "key_conflict"], strict=True)
    )
    assert len(rows(items, "turn")) == 4
    assert [item["resource_id"] for item in items if item["type"] == "ownership"] == ["TKT-ANA"]
    in_trail = Event.objects.filter(call__in=[call["id"] for call in anas]).values_list("seq", "chain")
    assert {(item["seq"], item["chain"]) for item in items if item.get("call_id")} == set(in_trail)
    others = [BEN, "TKT-BEN", "wedding", *(call[name] for call in bens for name in ("id", "turn"))]
    assert [text for text in others if text in file.read_text()] == []
    assert file.stat().st_mode & 0o077 == 0


def test_each_turn_is_followed_by_its_own_calls_however_they_are_read(shop, file, monkeypatch):
    monkeypatch.setattr(actor_export, "_ROWS_AT_ONCE", 3)
    monkeypatch.setattr(actor_export, "_HISTORIES_AT_ONCE", 2)
    turns = [shop.turn(*[("missing", {})] * count, actor=ANA) for count in (3, 0, 2, 1)]

    shown = [item["row"]["id"] for item in export(shop, file) if "row" in item]

    assert complaint(file) is None
    assert shown == [one for turn in turns for one in (turn["id"], *sorted(call["id"] for call in turn["calls"]))]


def test_it_does_not_say_who_took_over_a_lapsed_business_key(shop, file):
    shop.call(*refund("TKT-ALL"), actor=ANA)
    Claim.objects.update(expires_at=datetime(2020, 1, 1, tzinfo=UTC))
    bens = shop.call(*refund("TKT-ALL"), actor=BEN)

    [lapsed] = [item for item in export(shop, file) if item.get("kind") == "key_lapsed"]

    assert complaint(file) is None
    assert bens["id"] not in file.read_text()
    assert [lapsed.get(name) for name in ("by", "at", "data_digest", "data_salt", "chain")] == [None] * 5
    assert lapsed["row"]["status"] == "succeeded"


def test_a_refused_request_comes_without_its_body(server, shop, file):
    assert server.new_key(shop, "--actor", ANA).propose(refund("TKT-BEN"), actor=BEN).status_code == 403

    [refused] = [item for item in export(shop, file) if "row" in item]

    assert complaint(file) is None
    assert (refused["row"]["refusal"]["status"], refused["row_salt"]) == (403, None)
    assert "ben" not in file.read_text().lower()


def test_any_change_to_the_file_fails(shop, file):
    shop.call(*refund("TKT-ALL"), actor=BEN)
    bens = json.dumps(export(shop, file, BEN)[1], separators=(",", ":")) + "\n"
    shop.call(*refund("TKT-ANA"), actor=ANA)
    export(shop, file)
    lines = file.read_text().splitlines(keepends=True)
    for place, line in enumerate(lines):
        before, after = lines[:place], lines[place + 1 :]
        changes = {
            "removed": [*before, *after],
            "repeated": [*before, line, line, *after],
            "another's added": [*before, line, bens, *after],
            "cut": before,
            "cut within a line": [*before, line[:-9]],
            "swapped": [*before, *after[:1], line, *after[1:]],
            "a field added": [*before, line[:-2] + ',"note":1}\n', *after],
            "another actor": [*before, line.replace(ANA, BEN), *after],
            "another ticket": [*before, line.replace("TKT-ANA", "TKT-X"), *after],
        }
        for name, changed in changes.items():
            file.write_text("".join(changed))
            assert changed == lines or complaint(file), (name, place)


def test_it_must_reach_a_kept_checkpoint(shop, file, tmp_path):
    def kept(name):
        sealing.seal()
        (tmp_path / name).write_text(json.dumps(sealing.latest_checkpoint()))
        return tmp_path / name

    shop.call(*refund("TKT-ANA"), actor=ANA)
    earlier = kept("earlier")
    export(shop, file)
    shop.call(*refund("TKT-ALL"), actor=ANA)
    assert complaint(file, "--checkpoint", earlier) is None
    assert "before the given checkpoint" in complaint(file, "--checkpoint", kept("later"))


def test_what_is_not_sealed_yet_is_included_and_counted(shop, file, capsys):
    records = actor_export.ActorExport.begin(App.objects.get(name=shop.name), ANA, by="test")
    shop.call(*refund("TKT-BEN"), actor=ANA)
    file.write_text("".join(records.lines()))
    assert complaint(file) is None
    assert "0 sealed records, 2 not sealed yet" in capsys.readouterr().out


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        (lambda: Call.objects.update(message="x"), "has a row that was changed"),
        (lambda: Turn.objects.update(model="x"), "has a row that was changed"),
        (lambda: Event.objects.filter(revision=1).update(by="x"), "was not written by fcaudit"),
        (lambda: Event.objects.filter(revision=1).update(data={}), "has data that was changed"),
        (lambda: Event.objects.filter(revision=1).update(chain="0"), "does not fit the chain"),
        (lambda: Event.objects.filter(revision=0).update(call=None), "break in its row's history"),
        (lambda: Event.objects.filter(kind="turn").update(turn=None), "has no event"),
    ],
)
def test_damaged_records_are_not_signed_as_sound(server, shop, file, damage, fault):
    shop.call(*refund("TKT-ANA"), actor=ANA)
    sealing.seal()
    drop_triggers(server)
    damage()
    with pytest.raises(CommandError, match=fault):
        export(shop, file)
    assert complaint(file)


def test_an_unknown_or_erased_actor_gets_an_answer_and_no_file(shop, file):
    shop.call(*refund("TKT-ANA"), actor=ANA)
    call_command("eraseactor", ANA, app=shop.name)
    with pytest.raises(CommandError, match="was erased"):
        export(shop, file)
    for nobody in ("cy", "*", "", "a\0", "\udcff"):
        with pytest.raises(CommandError, match="holds no record"):
            export(shop, file, nobody)
    with pytest.raises(CommandError, match="both --app and --actor"):
        call_command("exportaudit", file, app=shop.name)
    assert not file.exists()
    assert not Event.objects.filter(kind="actor_exported").exists()


@pytest.mark.sqlite_only
def test_no_table_is_scanned(shop):
    shop.call(*refund("TKT-ANA"), actor=ANA)
    records = actor_export.ActorExport.begin(App.objects.get(name=shop.name), ANA, by="test")
    with CaptureQueriesContext(connection) as read:
        list(records.lines())
    queries = [query["sql"] for query in read if "fcaudit_checkpoint" not in query["sql"]]
    histories = [bulk.one_read([bulk.Query(statement, [])])[0] for statement in actor_export._HISTORIES.values()]
    queries += [query.replace("%s", "'[]'") for query in histories]
    with connection.cursor() as cursor:
        plans = str([cursor.execute(f"EXPLAIN QUERY PLAN {query}").fetchall() for query in queries])
    assert "SCAN" not in plans.replace("SCAN json_each", ""), plans
    assert all(index in plans for index in ("turn_by_actor", "event_by_turn", "ownership_by_owner"))


def test_the_button_on_the_conversations_page_downloads_it_and_is_recorded(server, shop, file):
    call, viewer = shop.call(*refund("TKT-ANA"), actor=ANA), visitor(server, "viewer", shop)
    page, exports = f"/admin/conversation/{call['turn']}/", Event.objects.filter(kind="actor_exported")
    assert f'action="{page}export/"' in viewer.get(page).text
    viewer.get(f"{page}export/")
    assert not exports.exists()

    response = viewer.submit(f"{page}export/")

    assert response.headers["Content-Disposition"].startswith("attachment")
    file.write_bytes(response.content)
    assert complaint(file) is None
    assert call["id"] in response.text
    assert [(event.by, ANA in str(event.data)) for event in exports] == [(f"user {viewer.name}", False)]
    assert "records exported" in text_of(viewer.get("/admin/changes/").text)


def test_a_turn_with_no_actor_has_no_button(server, shop):
    page, viewer = f"/admin/conversation/{shop.turn(actor=None)['id']}/", visitor(server, "viewer", shop)
    assert "export/" not in viewer.get(page).text
    assert "names no actor" in viewer.submit(f"{page}export/").text
