"""`fcaudit suggest`, on made-up logs of a shop."""

import json

import pytest
import yaml
from django.core.management import CommandError, call_command

from fcaudit.engine import catalog
from fcaudit.models import App, Call, Event
from fcaudit.review.suggestions import drafting, effects, ownership
from fcaudit.review.suggestions.traffic import noun_of

TEXT, NUMBER = {"type": "string"}, {"type": "number"}
CARDS = ["4111111111111111", "5555 5555 5555 4444", "378282246310005"]


def having(*optional, **properties):
    return {"type": "object", "properties": properties, "required": [one for one in properties if one not in optional]}


class Shop:
    def __init__(self, app, folder, capsys):
        self.app, self.folder, self.capsys, self.conversations = app, folder, capsys, []

    def tool(self, name, parameters=None, **fields):
        self.app.tool(name, **{"effect": "undeclared", "parameters": parameters or having()} | fields)

    def talk(self, actor, *calls, said="Hello"):
        """Each call is a tool's name, its arguments and its result."""
        messages = [{"role": "user", "content": said}]
        for number, (name, arguments, result) in enumerate(calls):
            function = {"name": name, "arguments": json.dumps(arguments)}
            call = {"id": f"c{number}", "type": "function", "function": function}
            messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
            if result is not None:
                messages.append({"role": "tool", "tool_call_id": f"c{number}", "content": json.dumps(result)})
        self.conversations.append({"conversation": f"c{len(self.conversations)}", "actor": actor, "messages": messages})

    def run(self, command, *arguments, text=None):
        if text is not None:
            file = self.folder / {"loadtools": "tools.yaml", "loadowners": "owners.csv"}.get(command, "log.jsonl")
            file.write_text(text, encoding="utf-8")
            arguments = (file, *arguments)
        self.capsys.readouterr()
        call_command(command, "--app", self.app.name, *arguments)
        return self.capsys.readouterr().out

    def owners(self, rows):
        self.run("loadowners", text="resource_type,resource_id,owner\n" + "\n".join(map(",".join, rows)))

    def draft(self):
        """The suggestions by tool and subject. Their file must load, and hold exactly the sure ones."""
        if self.conversations:
            self.run("replay", text="\n".join(map(json.dumps, self.conversations)))
        self.text = self.run("suggest")
        draft = drafting.draft(App.objects.get(name=self.app.name))
        printed = [{name: one for name, one in tool.items() if one is not None} for tool in yaml.safe_load(self.text)]
        assert printed == [tool.drafted() for tool in draft.tools]
        self.run("loadtools", "--dry-run", text=self.text)
        return {(one.tool, one.subject): one for one in draft.suggestions}


@pytest.fixture
def shop(app, tmp_path, capsys):
    return Shop(app, tmp_path, capsys)


def sure(found):
    return {name for name, one in found.items() if not one.doubtful}


def test_no_write_is_taken_for_a_read(shop, monkeypatch):
    monkeypatch.setattr(effects, "_SURE_CALLS", 2)
    reads = ["get_order_status", "orders.list", "searchFlights", "shop__list_orders", "get_scheduled_transfers"]
    writes = ["update_password", "get_or_create_cart", "mark_read", "delete_history", "set_status", "read_and_delete"]
    unsure = [
        "check_in",
        "list_property",
        "find_and_fix",
        "run_query",
        "guest_list_signup",
        "get_next_ticket",
        "verify",
    ]
    unsure += ["search_index_delete", "compute.instances.start", "list_items_add", "check_deposit", "fetch.jobs.stop"]
    unsure += ["get_refund_status", "getSetDose", "find_book_slot", "fetch_dispense_drug", "lookup_bill_patient"]
    unsure += ["retrieve_funds", "get_refill", "view_once_message"]
    for name in reads + writes + unsure:
        shop.tool(name)
    shop.tool("get_letter", description="Gets a letter. The letter is deleted afterwards.")
    shop.tool("get_seat", description="Finds a seat, reserves it and gives its number.")
    shop.tool("get_mail", description="Gets the new mail, and marks it as read.")
    shop.tool("get_voucher", mcp={"annotations": {"readOnlyHint": False}})
    shop.tool("get_number")
    for name in [*reads, *unsure, "get_letter", "get_seat", "get_mail", "get_number"]:
        shop.talk(name, *[(name, {}, {"colour": "red"})] * (1 if name == "get_number" else 2))
    shop.talk("ann", *(("get_number", {}, {"number": number}) for number in range(3)))
    found = shop.draft()
    assert sure(found) == {(name, "read") for name in reads} | {(name, "write") for name in [*writes, "get_voucher"]}
    assert "Nothing shows whether it reads or writes" in shop.text
    assert "too little traffic" in shop.text


@pytest.mark.parametrize(
    ("fields", "calls", "result", "doubt"),
    [
        ({}, 20, {"dose": 5}, None),
        ({}, 20, {"ok": True, "doses": []}, None),
        ({"description": "Returns the dose."}, 20, None, None),
        ({"mcp": {"annotations": {"readOnlyHint": True}}}, 0, None, None),
        ({}, 19, {"dose": 5}, "few_calls_for_a_read"),
        ({}, 20, None, "only_its_name"),
        ({}, 20, {"ok": True}, "only_acknowledges"),
        ({}, 20, "Done.", "only_acknowledges"),
        ({"description": "Gets it."}, 20, {"status": "ok", "id": 7, "patient": "P"}, "only_acknowledges"),
        ({"mcp": {"annotations": {"readOnlyHint": True}}}, 1, {}, "only_acknowledges"),
    ],
)
def test_a_name_alone_makes_no_sure_read(shop, fields, calls, result, doubt):
    shop.tool("get_dose", having(patient=TEXT), **fields)
    shop.talk("ann", ("other", {}, None), *[("get_dose", {"patient": "P"}, result)] * calls)
    read = shop.draft()["get_dose", "read"]
    assert (read.evidence[-1].code if read.doubtful else None) == doubt


def test_the_work_for_ownership_grows_in_step_with_the_tools(shop, monkeypatch):
    nouns, work = [], []
    monkeypatch.setattr(ownership, "noun_of", lambda steps: nouns.append(steps) or noun_of(steps))
    shop.owners([("order", "A", "ann")])
    for names in ("abcdef", "ghijkl"):
        for name in names:
            shop.tool(f"copy_{name}", having(order_id=TEXT))
            shop.talk("ann", (f"copy_{name}", {"order_id": "A"}, {"parcel_id": name}))
        nouns.clear()
        shop.draft()
        work.append(len(nouns))
    assert work[1] <= 2 * work[0]


def test_repeats_are_counted_and_only_a_cumulative_write_is_repeatable(shop):
    for name in ("add_item", "send_gift"):
        shop.tool(name, having(item=TEXT))
        for actor in ("ann", "bob", "cy"):
            shop.talk(actor, *[(name, {"item": "tea"}, "ok")] * 2)
    found = shop.draft()
    assert sure(found) == {("add_item", "write"), ("add_item", "repeatable"), ("send_gift", "write")}
    assert (found["add_item", "write"].stopped, found["send_gift", "write"].stopped) == (0, 3)


def test_ownership_of_nested_ids_the_actor_and_what_a_result_created(shop):
    payments = {"type": "array", "items": having(card_id=TEXT)}
    shop.tool("place_order", having(user=TEXT, payments=payments, friend=TEXT))
    shop.tool("get_order", having(order_id=TEXT))
    shop.tool("cancel_order", having(order_id=TEXT))
    shop.owners([(kind, f"{kind}{n}", f"u{n}") for kind in ("order", "card") for n in range(12)])
    for n in range(12):
        order = {"user": f"u{n}", "payments": [{"card_id": f"card{n}"}], "friend": f"u{n + 1}"}
        reads = [("get_order", {"order_id": one}, None) for one in (f"order{n}", f"new{n}")]
        shop.talk(f"u{n}", ("place_order", order, {"order": {"id": f"new{n}"}}), *reads)
    shop.talk("u1", ("get_order", {"order_id": "order2"}, None))
    found = shop.draft()
    assert {name for name in sure(found) if found[name].kind == "ownership"} == {
        ("place_order", "resources $.user"),
        ("place_order", "resources $.payments[*].card_id"),
        ("place_order", "grants $.order.id"),
        ("get_order", "resources $.order_id"),
        ("cancel_order", "resources $.order_id"),
    }
    assert "24 of 25 values of $.order_id belong to the actor" in shop.text
    stolen = Call.objects.get(app__name=shop.app.name, actor="u1", raw_arguments__contains="order2")
    assert found["get_order", "resources $.order_id"].stopped_ids == (stolen.id,)


def test_a_key_needs_a_final_verb_and_bounds_leave_room(shop):
    for name in ("refund_order", "update_order"):
        shop.tool(name, having("amount", order_id=TEXT, amount=NUMBER))
    for n in range(60):
        refund = ("refund_order", {"order_id": f"o{n}", "amount": 1_000_000 if n == 7 else 61 + n}, None)
        shop.talk(None, refund, *[("update_order", {"order_id": f"o{n}"}, None)] * (n < 30))
    found = shop.draft()
    assert ("refund_order", "$.order_id") in sure(found)
    assert found["update_order", "$.order_id"].doubtful
    limit, review = found["refund_order", "limit $.amount"], found["refund_order", "review $.amount"]
    assert [(one.evidence[0].numbers["limit"], one.stopped) for one in (limit, review)] == [(2000, 1), (500, 1)]
    assert "No call names an actor" in shop.text

    shop.run("loadtools", text=shop.text)
    shop.conversations.clear()
    assert not sure(shop.draft())


def test_secrets_are_redacted_and_never_quoted(shop):
    handler = {"type": "http", "url": "http://127.0.0.1:9/pay", "headers": {"Authorization": "Bearer hush-hush"}}
    parameters = having(source=TEXT, password=TEXT, parcel=TEXT, page_token=TEXT)
    shop.tool("pay", parameters, effect="write", handler=handler, caps=[{"max": 99}])
    for n, card in enumerate(CARDS * 2):
        arguments = {"source": card, "password": "hunter2", "parcel": f"400000000000000{n}", "page_token": "p"}
        shop.talk("ann", ("pay", arguments, {card: {"api_key": "hunter3"}}))
    found = shop.draft()
    assert {subject for _, subject in sure(found)} == {
        "$.arguments.source",
        "$.arguments.password",
        "$.result[*].api_key",
    }
    assert not [secret for secret in (*CARDS, "hunter", "hush") if secret in shop.text]
    assert yaml.safe_load(shop.text)[0]["caps"] == [{"max": 99}]


def test_only_a_harmless_error_is_a_refusal_of_a_write(shop):
    for name in ("charge", "ship"):
        shop.tool(name, having(n=TEXT))
    results = [{"status": "paid"}] * 20 + ["Error: insufficient funds"] * 2 + ["Error: timed out"]
    for n, result in enumerate(results):
        shop.talk(
            "ann", ("charge", {"n": str(n)}, result), ("ship", {"n": str(n)}, "Error: timed out" if n < 3 else [])
        )
    found = shop.draft()
    assert found["ship", "refused_when"].doubtful
    shop.run("loadtools", text=shop.text)
    charge = catalog.of(App.objects.get(name=shop.app.name)).catalog.tools["charge"].definition
    assert [(charge.succeeds(one), charge.refuses(one)) for one in results[-4:]] == [
        *((True, False), (False, True), (False, True), (False, False))
    ]


def test_a_recipient_is_typed_or_returned_where_the_traffic_bears_that_out(shop):
    shop.tool("list_payees")
    shop.tool("send_money", having(iban=TEXT))
    shop.tool("send_mail", having("cc", cc={"type": "array", "items": TEXT}))
    for n in range(20):
        payees = ("list_payees", {}, [{"iban": f"DE{n}"}])
        mail = ("send_mail", {"cc": [f"a{n}@example.com"]}, None)
        said = f"Pay FR{n}, and tell a{n}@example.com" if n < 17 else f"Pay FR{n}"
        shop.talk("ann", payees, ("send_money", {"iban": f"DE{n}" if n % 2 else f"FR{n}"}, None), mail, said=said)
    found = shop.draft()
    money, mail = found["send_money", "$.iban"], found["send_mail", "$.cc[*]"]
    assert money.change["rules"][0]["require"] == 'typed(args.iban) || returned_by(args.iban, "list_payees")'
    assert [(one.doubtful, one.stopped) for one in (money, mail)] == [(False, 0), (True, 3)]


def test_a_recipient_is_known_however_its_name_is_spelt(shop):
    names = ["to", "e-mail", "eMail", "E_Mail_Address", "send_to", "mobile"]
    shop.tool("send_note", having(**dict.fromkeys([*names, "valid_to", "e-mail-body"], TEXT)))
    for n in range(5):
        arguments = dict.fromkeys([*names, "valid_to", "e-mail-body"], f"a{n}@example.com")
        shop.talk("ann", ("send_note", arguments, None), said=f"Tell a{n}@example.com")
    rules = [one for one in shop.draft().values() if one.kind == "recipient"]
    assert [one.stopped for one in rules] == [0] * len(names)
    assert 'typed(args["e-mail"])' in [one.change["rules"][0]["require"] for one in rules]


@pytest.mark.parametrize("line_break", ["\n", "\r", "\x85", "\u2028"])
def test_text_stays_text(shop, line_break):
    name = f"fee{line_break}- name: evil{line_break}  total"
    shop.tool("pay", having(name, **{name: NUMBER}), description="Pays.\n# not a comment\n\n\n")
    shop.tool("refund")
    for n in range(6):
        shop.talk("ann", ("pay", {name: n}, None))
    assert shop.draft()["pay", "write"]
    assert [tool["name"] for tool in yaml.safe_load(shop.text)] == ["pay", "refund"]
    assert "fee" in shop.text.partition("description")[0]


def test_it_changes_nothing_and_takes_since(shop):
    assert yaml.safe_load(shop.run("suggest")) == []
    shop.tool("pay")
    shop.talk("ann", ("pay", {}, None))
    shop.draft()
    events = Event.objects.count()
    assert "from 1 recorded call." in shop.run("suggest", "--since", "0001-01-01")
    assert "from 0 recorded calls." in shop.run("suggest", "--since", "2999-01-01")
    assert Event.objects.count() == events
    with pytest.raises(CommandError, match="--since takes a time"):
        shop.run("suggest", "--since", "soon")
