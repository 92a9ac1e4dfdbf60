import re
from concurrent.futures import ThreadPoolExecutor

from tests.support.admin import Visitor, text_of, visitor

PASSWORD = "a long enough phrase"


def at_the_door(server):
    person = Visitor(server.url)
    person.get("login/")
    return person


def test_a_change_of_rights_holds_at_once_and_is_audited(server, app, operator):
    superuser, name = visitor(server), f"kim-{app.name}"
    rights = {"role": "operator", "apps": app.name, "active": "on"}
    assert "too short" in superuser.submit("auth/user/add/", username=name, password="x", **rights).text
    users = superuser.submit("auth/user/add/", username=name, password=PASSWORD, **rights).text
    editor = re.search(rf'href="([^"]+)">{name}<', users)[1]
    kim = at_the_door(server)
    kim.log_in(name, PASSWORD)
    assert app.name in kim.page("fcaudit/apikey/add/")

    superuser.submit(editor, role="viewer", active="on")
    assert kim.get("fcaudit/apikey/add/").status_code == 403
    assert app.name not in kim.read("fcaudit/app/")
    superuser.submit(editor, role="viewer", every_app="on", active="on")
    assert app.name in kim.read("fcaudit/app/")
    superuser.submit(editor, role="viewer")
    assert kim.get("fcaudit/app/").url.path == "/admin/login/"

    change = f'User changed user {name} {{"role":["operator","viewer"],"apps":[["{app.name}"],[]]}}'
    assert f"{change} user {superuser.name}" in superuser.read("changes/")
    assert name not in operator.read("changes/")


def test_guessing_is_stopped_even_when_the_guesses_come_together(server, app):
    name, guesser = f"lee-{app.name}", at_the_door(server)
    visitor(server).submit("auth/user/add/", username=name, password=PASSWORD, role="viewer", active="on")
    with ThreadPoolExecutor(8) as threads:
        answers = list(threads.map(lambda guess: guesser.log_in(name, f"guess {guess}").status_code, range(8)))
    assert sorted(answers) == [200] * 5 + [429] * 3
    assert "Too many failed logins" in text_of(guesser.log_in(name, PASSWORD).text)
    server.sql("UPDATE fcaudit_loginattempt SET at = '2020-01-01 00:00:00'")
    assert guesser.log_in(name, PASSWORD).url.path == "/admin/"
