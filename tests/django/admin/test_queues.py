from tests.support.admin import text_of, visitor


def last_event(app, call, kind):
    return [event for event in app.audit(call)["events"] if event["kind"] == kind][-1]


def test_a_reviewer_decides_a_held_call_once(server, app, payments):
    reviewer = visitor(server, "reviewer", app)
    first, second = (app.call("pay", {"invoice": invoice, "amount": 100}, wait_s=0) for invoice in "AB")
    assert 'Approvals <span class="count">2</span>' in reviewer.page("approvals/")
    assert "Choose Approve or Deny" in reviewer.submit(f"fcaudit/call/{first['id']}/decide/").text
    reviewer.submit(f"fcaudit/call/{first['id']}/decide/", decision="approve", note="Checked\0")
    queue = reviewer.submit(f"fcaudit/call/{second['id']}/decide/", decision="deny", queue="")
    assert "No call is waiting" in queue.text
    assert app.wait_until(first, "succeeded")["decided_by"] == reviewer.name
    assert last_event(app, first, "approved")["by"] == f"user {reviewer.name}"
    assert "already decided" in reviewer.submit(f"fcaudit/call/{second['id']}/decide/", decision="approve").text
    assert app.audit(second)["reason"] == "approval_denied"


def test_settling_keeps_or_frees_the_key(app, payments, operator):
    happened, did_not = (app.call("pay", {"invoice": invoice, "amount": 13}) for invoice in "AB")
    repeat = app.call("pay", {"invoice": "A", "amount": 13})
    queue = operator.page("outcomes/")
    assert [call["id"] in queue for call in (happened, did_not, repeat)] == [True, True, False]
    settle = f"fcaudit/call/{happened['id']}/settle/"
    assert "cannot be read" in operator.submit(settle, outcome="succeeded", note='{"paid": tru').text
    operator.submit(settle, outcome="succeeded", note='{"paid": true}')
    operator.submit(f"fcaudit/call/{did_not['id']}/settle/", outcome="failed", note="Not on the statement")
    assert "nothing to settle" in operator.submit(settle, outcome="failed").text
    assert app.audit(happened)["settled_by"] == f"user {operator.name}"
    assert app.wait_until(repeat, "duplicate")["result"] == {"paid": True}
    assert app.call("pay", {"invoice": "B", "amount": 14})["status"] == "succeeded"


def test_a_released_key_lets_the_write_run_again(app, payments, operator, address):
    payment = ("pay", {"invoice": "A", "amount": 5})
    first = app.call(*payment)
    release = address(operator.page("fcaudit/claim/"), '[^"]+/release/')
    assert "The key is released" in text_of(operator.submit(release, reason="Sent back").text)
    assert last_event(app, first, "key_released")["by"] == f"user {operator.name}"
    assert app.call(*payment)["status"] == "succeeded"
    # The same button, pressed on a page that was left open, must not free the second call's key.
    assert "holds no key" in operator.submit(release, reason="Sent back").text
    assert app.call(*payment)["status"] == "duplicate"
