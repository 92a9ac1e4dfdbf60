"""Calls through the REST API and MCP: in each mode and dialect, under each kind of policy, to each type of handler."""

from collections.abc import Callable, Iterator
from functools import partial

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from benchmarks.speed.features.inputs import tools_file
from benchmarks.speed.features.rows import Case, Row, counted, equals
from benchmarks.speed.features.site import DONE, MCP_SERVER, Site, new_id
from benchmarks.speed.targets import SCHEMA, TEN_RULES, arguments
from tests.support.api import Api, ok, verdicts
from tests.support.deployment import ROOT
from tests.support.proposals import proposal
from tests.support.tools import REFUND, parameters

_ECHO = {"parameters": parameters(text="string"), "effect": "write", "repeatable": True}
_TEXTS = {"a word": "Hello.", "50 kB of text": "The quick brown fox. " * 2_400}
_DIALECTS = ("openai-chat", "openai-responses", "anthropic", "gemini", "gemini-interactions", "bedrock", "ollama")


def _refunds(tool: str, count: int, **changes) -> list[tuple[str, dict]]:
    """Each is for a ticket of its own, so that none waits for another."""
    return [(tool, arguments() | {"ticket_id": f"TKT-{number}"} | changes) for number in range(count)]


def _result(site: Site, tool: str, given: dict) -> object:
    return site.app.call(tool, given, conversation="one-session", run=new_id())["result"]


def _posted(site: Site, path: str, body: dict) -> object:
    return site.post(f"{site.tool.url}/{path}", body).json()


def _calls(feature: str, work: Callable[[int], list[str]], verdict: str, most: int = 100) -> Row:
    """`work` makes one turn of so many calls, and gives their verdicts."""
    cases = (Case(counted(count, "call"), partial(work, count), equals([verdict] * count)) for count in (1, most))
    return Row(feature, "REST", *cases)


def _judged(site: Site, tool: str, count: int, mode: str = "execute", **changes) -> list[str]:
    return verdicts(site.app.turn(*_refunds(tool, count, **changes), mode=mode))


def turns(site: Site) -> Iterator[Row]:
    app, url = site.app, site.tool.url
    app.tool("in_the_app", **REFUND | {"parameters": SCHEMA, "key": ["$.refund_id"], "timeout_s": 60})
    site.gate.register("large", f"{url}/large")
    line = parameters(sku="string", count="integer", gift="boolean")
    site.gate.register(
        "bulk", f"{url}/noop", parameters=parameters(**SCHEMA["properties"], rows={"type": "array", "items": line})
    )

    def run_by_app(count: int) -> list[str]:
        turn = app.turn(*_refunds("in_the_app", count))
        for call in turn["calls"]:
            ok(app.settle(call, "succeeded", result=DONE))
        return verdicts(app.finish(turn["id"]))

    def in_dialect(dialect: str, count: int) -> list[str]:
        return verdicts(app.turn(dialect=dialect, proposal=proposal(dialect, _refunds("noop", count)), mode="check"))

    def refund(size: str, tool: str, path: str = "noop", done: Callable = site.plain.done, **more) -> Case:
        work, direct = partial(_result, site, tool), partial(_posted, site, path)
        return Case(size, work, done, direct, prepare=lambda: (arguments() | more,))

    def with_rows(count: int) -> Case:
        rows = [{"sku": f"S-{number}", "count": number, "gift": False} for number in range(count)]
        return refund(counted(count, "object"), "bulk", rows=rows)

    def misspelt(count: int) -> list[str]:
        return verdicts(app.turn(*((f"noop_{new_id()[:4]}", arguments()) for _ in range(count))))

    yield _calls("Execute", partial(_judged, site, "noop"), "succeeded")
    yield _calls("Hand to the app, and take its outcome", run_by_app, "succeeded")
    yield _calls("Block a bad argument", partial(_judged, site, "noop", amount=90), "out_of_range")
    yield _calls("Block an unknown name", misspelt, "unknown_tool")
    for dialect in _DIALECTS:
        yield _calls(f"Check, {dialect}", partial(in_dialect, dialect), "allowed")
    yield Row("Long arguments", "REST", *(refund(size, "noop", reason=text) for size, text in _TEXTS.items()))
    yield Row("Nested arguments", "REST", with_rows(1), with_rows(1000))
    large = refund("1 MB", "large", "large", lambda result: len(result["text"]) > 900_000)
    yield Row("Long result", "REST", refund("14 bytes", "noop"), large)


def policy(site: Site) -> Iterator[Row]:
    app, url = site.app, f"{site.tool.url}/noop"
    site.gate.register("ruled", url, rules=TEN_RULES)
    site.gate.register("capped", url, caps=[{"sum": "$.amount", "per": ["actor"], "max": 10**9, "window_s": 86400}])
    site.gate.register("redacted", url, redact=["$.arguments.reason"])
    site.gate.register("reviewed", url, approval={})
    app.tool("look_up", parameters=parameters(id="string"), effect="read", handler={"type": "http", "url": url})

    def approved(count: int) -> list[str]:
        turn = app.turn(*_refunds("reviewed", count), wait_s=0)
        for call in turn["calls"]:
            ok(app.decide(call, True))
        return verdicts(app.finish(turn["id"]))

    def with_facts(count: int) -> Case:
        names, tool = [f"fact_{number}" for number in range(count)], f"with_{count}_facts"
        reads = {name: {"tool": "look_up", "arguments": {"id": f'args.ticket_id + "{name}"'}} for name in names}
        rules = [{"name": name, "require": f"facts.{name}.done", "message": "It is not done."} for name in names]
        site.gate.register(tool, url, facts=reads, rules=rules)
        return Case(counted(count, "fact"), partial(_judged, site, tool, 1), equals(["succeeded"]))

    yield _calls("Ten rules", partial(_judged, site, "ruled"), "succeeded")
    yield _calls("A cap", partial(_judged, site, "capped"), "succeeded")
    yield _calls("Redaction", partial(_judged, site, "redacted"), "succeeded")
    yield _calls("Hold, approve and execute", approved, "succeeded", most=20)
    yield Row("Facts", "REST", with_facts(1), with_facts(8))


def _mcp_tools(site: Site) -> dict[str, tuple[str, Client]]:
    """For each transport: the gate's tool that calls the MCP server by it, and a client that does so directly."""
    site.app.tool("over_http", **_ECHO, handler={"type": "mcp", "url": site.mcp_url, "name": "echo"})
    site.app.tool("over_stdio", **_ECHO, handler={"type": "mcp", "server": "echo", "name": "echo"})
    command = StdioServerParameters(command=MCP_SERVER[0], args=MCP_SERVER[1:], cwd=ROOT)
    return {
        "HTTP": ("over_http", site.enter_async(Client(site.mcp_url))),
        "stdio": ("over_stdio", site.enter_async(Client(command))),
    }


def _mcp_result(site: Site, client: Client, tool: str, given: dict) -> object:
    return site.portal.call(client.call_tool, tool, given).structured_content


def _texts(work: Callable, direct: Callable | None, result: object = None) -> Iterator[Case]:
    """Unless a `result` is given, the tool gives its arguments back."""
    for size, text in _TEXTS.items():
        given = {"text": text}
        yield Case(size, partial(work, given), equals(result or given), direct and partial(direct, given))


def handlers(site: Site) -> Iterator[Row]:
    url = f"{site.tool.url}/noop"
    site.app.tool("by_python", **_ECHO, handler={"type": "python", "name": "echo_later"})
    site.app.tool("by_http", **_ECHO, handler={"type": "http", "url": url})
    site.app.tool("by_rest", **_ECHO, handler={"type": "rest", "method": "POST", "url": url})
    yield Row("Handler, python", "REST", *_texts(partial(_result, site, "by_python"), None))
    for kind in ("http", "rest"):
        work, direct = partial(_result, site, f"by_{kind}"), partial(_posted, site, "noop")
        yield Row(f"Handler, {kind}", "REST", *_texts(work, direct, DONE))
    for transport, (tool, client) in _mcp_tools(site).items():
        work, direct = partial(_result, site, tool), partial(_mcp_result, site, client, "echo")
        yield Row(f"Handler, mcp over {transport}", "REST", *_texts(work, direct))


def _agent(site: Site, app: Api, mode: str = "auto") -> Client:
    headers = {"Authorization": f"Bearer {app.key}", "Fcaudit-Actor": "u-7"}
    http = site.enter_async(httpx2.AsyncClient(headers=headers, timeout=90))
    return site.enter_async(Client(streamable_http_client(f"{app.url}/mcp", http_client=http), mode=mode))


def mcp(site: Site) -> Iterator[Row]:
    def listing(count: int) -> Case:
        app = site.deployment.new_app()
        handler = {"type": "http", "url": f"{site.tool.url}/noop"}
        site.deployment.quickly("loadtools", "--app", app.name, tools_file(site, count, handler=handler))
        # The latest revision lets the client answer from its cache.
        work = partial(site.portal.call, _agent(site, app, "legacy").list_tools)
        return Case(counted(count, "tool"), work, lambda listed: len(listed.tools) == count)

    servers = _mcp_tools(site)
    for interface, mode in (("MCP", "auto"), ("MCP with a handshake", "legacy")):
        agent = _agent(site, site.app, mode)
        for transport, (tool, client) in servers.items():
            work, direct = partial(_mcp_result, site, agent, tool), partial(_mcp_result, site, client, "echo")
            yield Row(f"Handler, mcp over {transport}", interface, *_texts(work, direct))
    yield Row("List tools", "MCP with a handshake", listing(5), listing(100))
