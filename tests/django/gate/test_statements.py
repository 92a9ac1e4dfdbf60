import json

from tests.support.tools import REFUND


def test_a_turn_of_100_sends_as_many_statements_as_a_turn_of_10(app, server):
    app.tool("refund", **REFUND, caps=[{"sum": "$.amount", "per": ["$.ticket_id"], "max": 100}])
    app.own("u-7", "ticket", *(f"TKT-{number}" for number in range(0, 100, 4)))
    script = f"from tests.support.statements import count; count({app.name!r}, [10, 100])"
    small, large = json.loads(server.run("shell", "-v0", "-c", script).stdout)
    assert 0 < small == large
