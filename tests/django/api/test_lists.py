import pytest

from tests.support.api import ok


def pages(app, route, **query):
    page = ok(app.get(route, params=query))
    yield page["results"]
    while page["next"]:
        page = ok(app.get(page["next"]))
        yield page["results"]


def test_a_cursor_is_the_last_id_of_the_page_before(app):
    """Callers hold `next` links across an upgrade."""
    ids = [call["id"] for call in app.turn(*[("missing", {})] * 3)["calls"]]
    page = ok(app.get("calls", params={"cursor": ids[2], "limit": 1, "tool": "missing"}))
    assert ([call["id"] for call in page["results"]], set(page)) == ([ids[1]], {"results", "next"})
    assert page["next"].endswith(f"/api/v1/calls?cursor={ids[1]}&limit=1&tool=missing")


def test_ownership_records_are_paged_under_their_filter(app):
    app.own("u-7", "ticket", "a", "b", "c")
    app.own("u-8", "ticket", "d")
    found = pages(app, "ownership", owner="u-7", limit=2)
    assert [[record["resource_id"] for record in page] for page in found] == [["c", "b"], ["a"]]


@pytest.mark.parametrize("query", ["calls?limit=0", "calls?limit=501", "ownership?limit=x", "calls?since=1"])
def test_a_bad_parameter_is_named(app, query):
    response = app.get(query)
    assert response.status_code == 400
    assert response.json()["error"]["message"].startswith(query.split("?")[1].split("=")[0])


def test_a_page_of_large_calls_ends_early_and_loses_none(app, endpoint):
    result = "x" * 1_000_000
    app.tool("large", effect="read", handler=endpoint(lambda received: {"text": result}).handler)
    ids = [app.call("large", {})["id"] for _ in range(10)]
    found = list(pages(app, "calls"))
    assert [len(page) for page in found] == [4, 4, 2]
    assert [(call["id"], call["result"]["text"]) for page in found for call in page] == [
        (one, result) for one in ids[::-1]
    ]
