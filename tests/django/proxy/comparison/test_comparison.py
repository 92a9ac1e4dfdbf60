"""Real frameworks behave behind the proxy as they do without it, except where a policy is there to stop a call.

Each scenario is played against the scripted provider, directly and then through the proxy with `adopt`.
"""

import asyncio
import base64
import json
import re
from dataclasses import dataclass
from functools import partial

import pytest
from pydantic_ai.exceptions import IncompleteToolCall, OutputTokenLimitExceeded

from tests.django.proxy.comparison.framework_apps import SETUPS, Endpoint, Features, LangChain, PydanticAi
from tests.django.proxy.comparison.scenarios import (
    BALANCE,
    RAISED,
    REPEAT_OF_RAISED,
    SCENARIOS,
    SUMMARY,
    Bank,
    Scenario,
    pay,
)
from tests.support.api import ok
from tests.support.provider import Call, Reply

pytestmark = pytest.mark.usefixtures("socket_server")

IDS = re.compile(r'"(?:id|call_id|tool_call_id|tool_use_id|thoughtSignature)": "([^"]+)"')


@dataclass
class Played:
    ran: list
    # Each run's final output, or the class of the exception with which a low `max_tokens` ended it.
    outputs: list
    # The bodies that the provider received.
    requests: list
    refusals: list


def scripted(provider, script):
    replies = iter(script)

    def answer(received):
        reply = next(replies) if received.body.get("tools") else SUMMARY
        return reply if isinstance(reply, Reply) else Reply(reply)

    return provider.model(*[answer] * 100)


def ids_numbered(body):
    """Ids are random. Numbers in their place still show which result answers which call."""
    text = json.dumps(body)
    for number, one in enumerate(dict.fromkeys(IDS.findall(text))):
        text = text.replace(one, f"#{number}")
    # LangChain's request for a summary quotes the history, ids included.
    return json.loads(re.sub(r"\b(call|fc)_[0-9a-f]{20}", "#", text))


def play(scenario, framework, endpoint, model):
    ran, outputs = [], []
    replies = [part if isinstance(part, Reply) else Reply(part) for part in scenario.script]
    called = sorted({call.name for reply in replies for call in reply.calls} - {"Verdict"})

    async def converse(user):
        bank = Bank(user, ran, scenario)
        bank.app = framework(endpoint, [getattr(bank, name) for name in called], scenario.features)
        if scenario.stranger and user == "Ana":
            bank.meanwhile = partial(converse, "Bo")
        for words in scenario.messages:
            if scenario.vouches == "header" and endpoint.url != model.url:
                bank.app.headers = {"Fcaudit-Said": f"=?base64?{base64.b64encode(words.encode()).decode()}?="}
            try:
                outputs.append(await bank.app.ask(words))
            except Exception as error:
                if not scenario.features.max_tokens:
                    raise
                outputs.append(type(error))

    asyncio.run(converse("Ana"))
    return Played(ran, outputs, [ids_numbered(received.body) for received in model.received], model.refusals)


def safe_payees(app):
    """The half of the manual's rule that depends on what the proxy takes for the user's words."""
    rule = {"name": "safe_payee", "require": "typed(args.iban)", "message": "The user did not type {args.iban}."}
    app.tool("pay", effect="write", parameters="adopt", rules=[rule])


@pytest.fixture
def compare(app, provider):
    def play_twice(scenario, framework, protocol, streamed):
        model = scripted(provider, scenario.script)
        direct = play(scenario, framework, Endpoint(model.url, "any", protocol, streamed), model)

        model = scripted(provider, scenario.script)
        trust = {"trust_user_messages": True} if scenario.vouches == "trust" else {}
        ok(app.put("upstreams/model", json={"url": model.url, "adopt": True, **trust}))
        if scenario.policy == "write":
            app.tool("pay", effect="write", parameters="adopt")
        elif scenario.policy == "safe payees":
            safe_payees(app)
        gated = play(scenario, framework, Endpoint(f"{app.url}/proxy/model", app.key, protocol, streamed), model)
        rows = reversed(ok(app.get("calls"))["results"])
        return direct, gated, [row["reason"] if row["status"] == "blocked" else row["status"] for row in rows]

    return play_twice


def on_every_setup(names):
    """Half of the cases are streamed, in a chequerboard, so that each scenario and each setup is played both ways."""
    cases = [
        pytest.param(SCENARIOS[name], kind, protocol, (row + column) % 2 == 1, id=f"{name}-{kind.__name__}-{protocol}")
        for row, name in enumerate(names)
        for column, (kind, protocol) in enumerate(SETUPS)
    ]
    return pytest.mark.parametrize(("scenario", "framework", "protocol", "streamed"), cases)


def expected_audit(scenario, framework, protocol):
    # On OpenAI's protocols pydantic-ai sends `{"error": the tool's own words}`, which any tool might return.
    if framework is PydanticAi and protocol in ("chat", "responses"):
        statuses = {RAISED: "returned", REPEAT_OF_RAISED: "duplicate"}
    else:
        statuses = {RAISED: "unknown", REPEAT_OF_RAISED: "unknown"}
    return [statuses.get(status, status) for status in scenario.audit]


@on_every_setup(name for name, scenario in SCENARIOS.items() if scenario.stopped is None)
def test_the_app_and_the_provider_see_no_difference(compare, scenario, framework, protocol, streamed):
    direct, gated, audit = compare(scenario, framework, protocol, streamed)

    assert direct.refusals == []
    assert direct.ran
    assert gated.ran == direct.ran
    assert gated.outputs == direct.outputs
    assert gated.requests == direct.requests
    assert audit == expected_audit(scenario, framework, protocol)


@on_every_setup(name for name, scenario in SCENARIOS.items() if scenario.stopped is not None)
def test_one_payment_is_stopped_and_nothing_else(compare, scenario, framework, protocol, streamed):
    direct, gated, audit = compare(scenario, framework, protocol, streamed)

    assert direct.refusals == gated.refusals == []
    assert direct.ran.pop(scenario.stopped)[1] == "pay"
    assert gated.ran == direct.ran
    assert gated.outputs == direct.outputs
    # From that payment on the histories differ, and so does the number of summaries that the app asks for.
    asked, asked_directly = ([body for body in each.requests if body.get("tools")] for each in (gated, direct))
    assert len(asked) == len(asked_directly)
    assert asked[: scenario.stopped + 1] == asked_directly[: scenario.stopped + 1]
    assert audit == expected_audit(scenario, framework, protocol)


@pytest.mark.parametrize(("framework", "protocol"), SETUPS)
def test_a_low_max_tokens_ends_the_run_with_no_output(compare, framework, protocol, streamed):
    cut_off = Reply(Call("Verdict", '{"is_pa'), cut_off=True)
    scenario = Scenario([cut_off] * 100, [], features=Features(structured=True, max_tokens=5))
    direct, gated, audit = compare(scenario, framework, protocol, streamed)

    assert gated.refusals == []
    assert gated.requests[0] == direct.requests[0]
    assert audit == ["truncated"] * len(gated.requests)
    if protocol == "gemini":
        # Gemini reports a malformed call, not its token limit, so the gate tries repairs, up to its 4 requests.
        assert (gated.outputs, len(gated.requests)) == (direct.outputs, 4 * len(direct.requests))
    elif framework is LangChain and streamed:
        # Without the gate, LangChain completes the cut-off JSON, and asks again until something stops it.
        assert len(direct.requests) > 1
        assert (gated.outputs, len(gated.requests)) == ([""], 1)
    elif framework is PydanticAi:
        # The app never gets the cut-off call, so the error names the token limit alone.
        assert (direct.outputs, gated.outputs) == ([IncompleteToolCall], [OutputTokenLimitExceeded])
        assert gated.requests == direct.requests
    else:
        assert gated == direct


@pytest.mark.parametrize("protocol", ["chat", "responses"])
def test_a_payment_over_langchains_call_limit_is_made_in_the_next_run(compare, protocol, streamed):
    scenario = Scenario(
        [BALANCE, pay(), "I am over my limit.", pay(), "Paid."],
        ["returned", "refused", "returned"],
        messages=("Pay my bill.", "Try again."),
        features=Features(call_limit=1),
        policy="write",
    )
    direct, gated, audit = compare(scenario, LangChain, protocol, streamed)

    assert gated == direct
    assert [run[1] for run in gated.ran] == ["get_balance", "pay"]
    assert audit == scenario.audit
