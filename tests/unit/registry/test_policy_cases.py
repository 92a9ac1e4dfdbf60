"""`testpolicy`, as its user runs it."""

import io
import os
import subprocess
import sys

import pytest
from django.core.management import CommandError, call_command

from fcaudit.management.commands.testpolicy import Command
from tests.support.deployment import ROOT

TOOLS = """\
- name: get_order
  effect: read
  internal: true
  handler: {type: http, url: "https://shop.example/order", headers: keep}
  parameters: &order {type: object, required: [id], properties: {id: {type: string}}}
- name: cancel
  parameters: *order
  resources: [{path: $.id, type: order}]
  key: [$.id]
  caps: [{max: 1}]
  facts:
    order: {tool: get_order, arguments: {id: args.id}}
  rules:
    - {name: only_pending, require: facts.order.status == "pending", message: "It is {facts.order.status}."}
    - {name: large, require: facts.order.total <= 500, otherwise: review, message: It is large.}
    - {name: round, require: facts.order.total != 13, observe: true, message: It is unlucky.}
- name: pay
  roles: [customer]
  parameters: {type: object, properties: {to: {type: string}, user: {type: string}}}
  resources: [{path: $.user, type: actor}]
  confirm: "Pay {args.to}?"
  rules:
    - name: known
      require: >
        said.exists(text, text.contains(args.to)) || args.to in context.payees
        || calls.exists(call, call.status == "succeeded" && call.arguments.to == args.to)
      message: Unknown payee.
- name: redeem
  version: 3
  parameters: {type: object, properties: {by: {type: string, format: date}}}
  rules: [{name: in_time, require: 'now < timestamp(args.by + "T00:00:00Z")', message: Too late.}]
"""


def cancel(expect, status="pending", total=5, more=""):
    facts = f"{{order: {{status: {status}, total: {total}}}}}"
    return f"- {{tool: cancel, arguments: {{id: '7'}}, facts: {facts}, expect: {expect}, {more}}}\n"


def pay(expect, more=""):
    given = "roles: [customer], context: {payees: [NL1]}"
    return f"- {{tool: pay, arguments: {{to: DE9, user: ana}}, {given}, expect: {expect}, {more}}}\n"


def redeem(expect, now):
    return f"- tool: redeem\n  arguments: {{by: 2024-05-16}}\n  now: {now}\n  expect: {expect}\n"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Gives whether it passed, and all that it printed."""
    monkeypatch.chdir(tmp_path)

    def run(cases, tools=TOOLS):
        (tmp_path / "tools.yaml").write_text(tools)
        (tmp_path / "cases.yaml").write_text("\ufeff" + cases, newline="\r\n")
        said = io.StringIO()
        try:
            call_command(Command(), "tools.yaml", "cases.yaml", stdout=said)
        except CommandError as error:
            return False, f"{said.getvalue()}{error}"
        return True, said.getvalue()

    return run


def test_earlier_calls_hold_their_keys_and_caps(run):
    def after(id, status="succeeded"):
        return f"calls: [{{tool: cancel, arguments: {{id: '{id}'}}, status: {status}}}]"

    cases = [
        cancel("duplicate", more=after(7)),
        cancel("cap_exceeded", more=after(8)),
        cancel("allowed", more=after(7, "refused")),
    ]
    assert run("".join(cases)) == (True, "Cases: 3 passed.\n")


def test_cases_are_judged_as_the_gate_would_judge_them(run):
    cases = [
        *(cancel("allowed"), cancel("allowed"), cancel("only_pending", "sent"), cancel("rule_failed", "sent")),
        *(cancel("held", total=501), cancel("large", total=501), cancel("large", "sent", 501)),
        *(cancel("round", total=13), cancel("allowed", total=13), cancel("rule_error", total="null")),
        *(cancel("allowed", more="owns: {order: [7]}"), cancel("not_found", more="owns: {}")),
        cancel("forbidden", more="owns: {order: [8]}"),
        *(pay("known"), pay("held", "said: Pay DE9"), pay("held", "said: [Hello, Pay DE9], actor: ana")),
        pay("held", "calls: [{tool: pay, arguments: {to: DE9}}]"),
        pay("known", "calls: [{tool: pay, arguments: {to: DE9}, status: refused}]"),
        *(pay("forbidden", "actor: bo"), pay("forbidden", "actor: null")),
        *(redeem("allowed", "2024-05-15"), redeem("allowed", "2024-05-16T01:00:00+02:00")),
        *(redeem("in_time", "2024-05-16 00:00:00"), redeem("in_time", "2024-05-15 21:59:43.10 -5")),
        "- {tool: cancel, arguments: {id: '7'}, expect: facts_unavailable}\n",
        "- {tool: cancel, expect: missing_field}\n",
        "- {tool: cancel, arguments: '{', expect: invalid_json}\n",
        "- {tool: pay, expect: tool_not_allowed}\n",
        "- {tool: get_order, arguments: {id: '7'}, expect: unknown_tool}\n",
        "- {tool: invented, expect: unknown_tool}\n",
    ]
    assert run("".join(cases)) == (True, f"Cases: {len(cases)} passed.\n")


def test_each_case_that_differs_is_named_with_what_happened(run):
    cases = [cancel("allowed", "sent", more="name: shipped"), cancel("allowed"), cancel("large")]
    cases += [cancel("large", total="null"), cancel("allowed", total=501), cancel("large", more="owns: {}")]
    passed, said = run("".join(cases))
    assert not passed
    for expected in [
        "cases.yaml, line 1: case 1 (shipped): expected allowed, but it was blocked (rule_failed).\n",
        "    only_pending is broken: It is sent.\n",
        "line 3: case 3 (cancel): expected large, but it was allowed.\n",
        "case 4 (cancel): expected large, but it was blocked (rule_error).\n    large has an error: ",
        "case 5 (cancel): expected allowed, but it was held (approval_required).\n    large is broken: It is large.\n",
        "case 6 (cancel): expected large, but it was blocked (not_found).\n    $.id: expected",
        "Cases: 1 passed, 5 failed.",
    ]:
        assert expected in said


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (cancel("only_pendng"), "expect: 'only_pendng' is not allowed, held, a reason or a rule of cancel. Did you"),
        (cancel("known"), "expect: 'known' is not"),
        (cancel("allowed", more="contxt: {}"), "contxt: unknown field. Did you mean context?"),
        (cancel("allowed", more="owns: {orders: [7]}"), "owns: 'orders' is not a type"),
        (cancel("allowed", more="now: 2024-13-01"), "now: '2024-13-01' is not a date"),
        (cancel("allowed", more="calls: [{tool: pai}]"), "calls[0].tool: 'pai' is not a tool"),
        (cancel("allowed", more="said: [1]"), "said[0]: it should be a valid string"),
        ("- {tool: cancle, expect: allowed}", "tool: 'cancle' is not a tool of the file. Did you mean cancel?"),
        ("- {tool: cancel, facts: {ordr: 1}, expect: held}", "facts: 'ordr' is not a fact of cancel. Did you mean"),
        ("- {tool: cancel}", "expect: it is required"),
    ],
)
def test_a_bad_case_is_named_with_its_place(run, case, cause):
    passed, said = run(cancel("allowed") + case)
    assert (passed, said.startswith(f"cases.yaml, line 2: case 2: {cause}")) == (False, True), said


@pytest.mark.parametrize("cases", ["[]", "# none yet", "", "tool: cancel", "- cancel"])
def test_a_file_without_cases_fails(run, cases):
    passed, said = run(cases)
    assert (passed, said.startswith("cases.yaml")) == (False, True)


@pytest.mark.parametrize("misspelt", [("id: args.id", "id: args.idd"), ("tool: get_order", "tool: get_ordr")])
def test_tools_that_a_load_would_refuse_are_refused(run, misspelt):
    passed, said = run(cancel("allowed"), TOOLS.replace(*misspelt))
    assert (passed, said.startswith("tools.yaml, line 6: Tool 'cancel': facts.order")) == (False, True), said


def test_it_exits_with_1_and_creates_nothing(run, tmp_path):
    run(cancel("held"))
    command = [sys.executable, "-m", "fcaudit", "testpolicy", "tools.yaml", "cases.yaml"]
    environment = {"HOME": str(tmp_path), "PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert (done.returncode, "case 1 (cancel): expected held" in done.stdout) == (1, True), done.stderr
    assert sorted(os.listdir(tmp_path)) == ["cases.yaml", "tools.yaml"]
