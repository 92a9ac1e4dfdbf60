"""Single sign-on: who gets in, with what, and every way of being refused."""

import base64
import json
import sys
from contextlib import closing
from datetime import timedelta
from uuid import uuid4

import pytest
import time_machine
from django.contrib.auth.models import User
from django.core.exceptions import ImproperlyConfigured
from django.core.management import CommandError, call_command
from django.test import Client
from django.utils import timezone
from joserfc import jwt

from fcaudit.models import App, Call, Event, Identity, Subscription
from fcaudit.ops.login import users
from fcaudit.review.queues import links
from tests.settings import load
from tests.support.admin import form_fields, text_of
from tests.support.issuer import Issuer, new_key

DISCOVERY = "/.well-known/openid-configuration"
VARIABLES = {
    "FCAUDIT_OIDC_ISSUER": "https://login.example.com",
    "FCAUDIT_OIDC_CLIENT_ID": "fcaudit",
    "FCAUDIT_OIDC_CLIENT_SECRET": "secret",
    "FCAUDIT_PUBLIC_URL": "http://testserver",
    "FCAUDIT_OIDC_GROUPS": "support=viewer:sso-shop; finance = reviewer : sso-bank, sso-gone; sales=reviewer:sso-shop;"
    "auditors=viewer:*; CN=Admins,OU=IT=superuser;",
}
ADMINS = "CN=Admins,OU=IT"


def configure(settings, issuer, **variables):
    loaded = load(**VARIABLES | {"FCAUDIT_OIDC_ISSUER": issuer.url} | variables)
    for name in ("FCAUDIT_OIDC", "FCAUDIT_PASSWORD_LOGIN", "FCAUDIT_PUBLIC_URL", "AUTHENTICATION_BACKENDS"):
        setattr(settings, name, loaded[name])


@pytest.fixture
def issuer(embedded_server, settings):
    for name in ("sso-shop", "sso-bank"):
        if not App.objects.filter(name=name).exists():
            call_command("createapp", name)
    with closing(Issuer()) as issuer:
        issuer.claims = {"sub": uuid4().hex, "groups": ["support"]}
        configure(settings, issuer)
        yield issuer


def way_back(browser, issuer, **query):
    return issuer.authorize(browser.get("/admin/sso/", query).url)


def log_in(issuer, **claims):
    issuer.claims |= claims
    browser = Client()
    return browser, browser.get(way_back(browser, issuer))


def is_in(browser):
    return browser.get("/admin/preferences/").status_code == 200


def user_of(issuer):
    return Identity.objects.get(subject=issuer.claims["sub"]).user


def said(response):
    return text_of(response.text)


def events(user):
    return list(Event.objects.filter(subject=f"user {user.username}").order_by("pk"))


def local_superuser():
    return User.objects.create_superuser(f"{uuid4().hex}@example.com", password="a long password")


def with_password(user):
    browser = Client()
    return browser, browser.post("/admin/login/", {"username": user.username, "password": "a long password"})


@pytest.mark.parametrize(
    ("groups", "role", "apps", "every_app"),
    [
        (["support", "other"], "viewer", ["sso-shop"], False),
        ("support", "viewer", ["sso-shop"], False),
        (["finance", "sales", {}], "reviewer", ["sso-bank", "sso-shop"], False),
        (["support", "finance"], "reviewer", ["sso-bank"], False),
        (["auditors", "finance"], "reviewer", ["sso-bank"], False),
        (["auditors", "support"], "viewer", [], True),
        ([ADMINS, "support"], "superuser", [], True),
    ],
)
def test_a_role_holds_only_in_the_apps_it_was_given_for(issuer, groups, role, apps, every_app):
    browser, _ = log_in(issuer, groups=groups)
    assert is_in(browser)
    assert users.rights_of(user_of(issuer)) == {"role": role, "apps": apps, "every_app": every_app, "active": True}


def test_a_login_from_before_the_upgrade_is_asked_to_sign_in_again(issuer):
    browser, _ = log_in(issuer)
    session = browser.session
    # A session stores the dotted path of its backend, and release 0.2 had that class in another module.
    session["_auth_user_backend"] = "fcaudit.moved.ProviderBackend"
    session.save()
    assert browser.get("/admin/preferences/").url.startswith("/admin/login/")
    assert browser.get("/admin/login/").status_code == 200
    browser.get(way_back(browser, issuer))
    assert is_in(browser)


def test_only_a_verified_address_is_taken_from_the_provider(issuer):
    for claims, address in [
        ({"email": "boss@example.com"}, ""),
        ({"email": "kim@example.com", "email_verified": True}, "kim@example.com"),
        ({"email": "boss@example.com", "email_verified": "false"}, "kim@example.com"),
        ({"email": "no address", "email_verified": True}, "kim@example.com"),
    ]:
        log_in(issuer, **claims)
        assert user_of(issuer).email == address


def test_an_emailed_link_lasts_no_longer_than_a_login_would(issuer, app, payments, settings):
    configure(settings, issuer, FCAUDIT_OIDC_GROUPS=f"finance=reviewer:{app.name}", FCAUDIT_OIDC_LOGIN_MINUTES="10")
    log_in(issuer, groups=["finance"], email="kim@example.com", email_verified=True)
    call = Call.objects.get(pk=app.call("pay", {"invoice": "A", "amount": 100}, wait_s=0)["id"])
    link, browser = links.emailed_link(call, links.reviewer_for("kim@example.com", call.app), "deny"), Client()
    assert "Nothing is decided" in said(browser.get(link))
    with time_machine.travel(timezone.now() + timedelta(minutes=11)):
        page = browser.post(link, {"decision": "deny"}).url
        assert (page, browser.get(page).url.startswith("/admin/login/")) == (links.shared_link(call, "deny"), True)
        assert "Nothing is decided" in said(browser.get(way_back(browser, issuer, next=page), follow=True))
    log_in(issuer, groups=["other"])
    log_in(issuer, groups=["finance"])
    assert Client().get(link).status_code == 403


def test_a_user_is_told_of_a_group_that_had_no_effect(issuer):
    browser, _ = log_in(issuer, groups=["support", "finance"])
    assert "Apps in which support gives a lower one stay closed" in said(browser.get("/admin/preferences/"))


def test_groups_are_applied_at_each_login_and_audited_when_they_change(server, issuer):
    first, _ = log_in(issuer, groups=[ADMINS])
    log_in(issuer)
    log_in(issuer, groups=["support"], preferred_username="renamed")
    assert first.get("/admin/auth/user/").status_code == 403
    _, refusal = log_in(issuer, groups=["other"])
    assert (refusal.status_code, is_in(first)) == (403, False)
    assert "None of your groups has a role" in said(refusal)
    user = user_of(issuer)
    assert users.rights_of(user) == {"role": "none", "apps": [], "every_app": False, "active": True}
    assert [(event.kind, event.by) for event in events(user)] == [
        (kind, "single sign-on") for kind in ("user_created", "user_changed", "user_changed")
    ]
    boss, _ = log_in(issuer, groups=[ADMINS])
    assert f"user {user.username}" in said(boss.get("/admin/changes/"))


def test_leaving_the_group_ends_the_alerts_to_ones_address(issuer):
    app = App.objects.first()
    call_command("subscribe", app=app.name, kinds="held_call", email=["kim@example.com"])
    log_in(issuer, groups=[ADMINS], email="kim@example.com", email_verified=True)
    assert Subscription.objects.get(app=app).recipients == ["kim@example.com"]
    log_in(issuer, groups=["other"])
    assert Subscription.objects.get(app=app).recipients == []


@pytest.mark.parametrize("groups", [[], ["Support"], "support,finance", {"support": False}, None])
def test_a_stranger_with_no_mapped_group_gets_no_account(issuer, groups):
    browser, refusal = log_in(issuer, groups=groups)
    assert "so you have no access" in said(refusal)
    assert not is_in(browser)
    assert not Identity.objects.filter(subject=issuer.claims["sub"]).exists()


def test_groups_may_come_from_userinfo_but_only_of_the_same_person(issuer):
    issuer.answers["/userinfo"] = 200, {"sub": "another", "groups": ["support"]}
    assert not is_in(log_in(issuer, groups=None)[0])
    issuer.answers["/userinfo"][1]["sub"] = issuer.claims["sub"]
    assert is_in(log_in(issuer)[0])


def test_a_name_or_an_email_never_leads_to_another_account(issuer):
    local = local_superuser()
    log_in(issuer, preferred_username=local.username, email=local.username)
    assert (user_of(issuer).username, user_of(issuer).is_superuser) == (f"{local.username}-2", False)


def test_the_same_subject_at_another_issuer_is_another_user(issuer, settings):
    log_in(issuer)
    with closing(Issuer()) as other:
        configure(settings, other)
        log_in(other, **issuer.claims)
    assert User.objects.filter(identity__subject=issuer.claims["sub"]).count() == 2


@pytest.mark.parametrize("active_meanwhile", [True, False])
def test_a_login_ends_on_time_however_busy_it_is(issuer, active_meanwhile):
    browser, _ = log_in(issuer)
    user = User.objects.filter(pk=user_of(issuer).pk)
    with time_machine.travel(timezone.now() + timedelta(minutes=59)):
        user.update(is_active=active_meanwhile)
        # This saves the session again.
        way_back(browser, issuer)
        user.update(is_active=True)
        assert is_in(browser)
    with time_machine.travel(timezone.now() + timedelta(minutes=61)):
        assert not is_in(browser)


def test_a_superuser_can_bar_a_managed_user_and_change_nothing_else(issuer):
    before, _ = log_in(issuer)
    boss, _ = with_password(local_superuser())
    user = user_of(issuer)
    assert f"{user.username} single sign-on" in said(boss.get("/admin/auth/user/"))
    page = f"/admin/auth/user/{user.pk}/change/"
    fields = form_fields(boss.get(page).text)
    del fields["active"]
    assert boss.post(page, fields | {"role": "superuser", "password": "a long password"}).status_code == 302
    assert users.rights_of(user_of(issuer)) == {
        "role": "viewer",
        "apps": ["sso-shop"],
        "every_app": False,
        "active": False,
    }
    assert not user_of(issuer).has_usable_password()
    after, refusal = log_in(issuer)
    assert "barred" in said(refusal)
    assert (is_in(before), is_in(after)) == (False, False)


def test_a_managed_user_never_gets_in_by_password(issuer):
    browser, _ = log_in(issuer)
    user = user_of(issuer)
    assert browser.get("/admin/password_change/").status_code == 403
    with pytest.raises(CommandError, match="single sign-on"):
        call_command("changepassword", user.username)
    user.set_password("a long password")
    user.save()
    assert not is_in(with_password(user)[0])


def test_with_passwords_off_no_route_takes_one_and_such_logins_end(issuer, settings):
    local = local_superuser()
    earlier, _ = with_password(local)
    assert is_in(earlier)
    configure(settings, issuer, FCAUDIT_PASSWORD_LOGIN="false")
    later, refusal = with_password(local)
    assert (refusal.status_code, is_in(earlier), is_in(later)) == (403, False, False)
    boss, _ = log_in(issuer, groups=[ADMINS])
    assert boss.get("/admin/auth/user/add/").status_code == 403
    for page in (later.get("/admin/login/"), boss.get(f"/admin/auth/user/{local.pk}/change/")):
        assert (page.status_code, 'type="password"' in page.text) == (200, False)
    configure(settings, issuer, FCAUDIT_OIDC_ISSUER="")
    assert (is_in(with_password(local)[0]), is_in(boss)) == (True, False)
    assert later.get("/admin/sso/callback/").url == "/admin/login/"


@pytest.mark.parametrize(
    "claims",
    [
        *({name: "another"} for name in ("iss", "aud", "azp", "nonce")),
        *({name: None} for name in ("iss", "aud", "exp", "nonce", "sub")),
        *({"sub": subject} for subject in ("", "a\0", "a" * 256)),
        {"exp": 1_700_000_000},
    ],
    ids=lambda claims: str(claims)[:20],
)
def test_a_token_with_a_wrong_claim_is_refused(issuer, claims):
    browser, refusal = log_in(issuer, **claims)
    assert "log has the cause" in said(refusal)
    assert not is_in(browser)


def signed_by_another(claims):
    return jwt.encode({"alg": "ES256", "kid": "only"}, claims, new_key())


def unsigned(claims):
    parts = [json.dumps(part).encode() for part in ({"alg": "none", "kid": "only"}, claims)]
    return "".join(base64.urlsafe_b64encode(part).decode().rstrip("=") + "." for part in parts)


@pytest.mark.parametrize("sign", [signed_by_another, unsigned])
def test_a_token_without_the_providers_signature_is_refused(issuer, sign):
    issuer.sign = sign
    browser, refusal = log_in(issuer)
    assert "did not pass the checks" in said(refusal)
    assert not is_in(browser)


def test_the_way_back_works_once_and_only_in_the_browser_that_left(issuer):
    browser, other = Client(), Client()
    address = way_back(browser, issuer)
    assert [one.get(address).status_code for one in (other, browser, browser)] == [400, 302, 400]
    assert (is_in(browser), is_in(other)) == (True, False)


@pytest.mark.parametrize(
    ("path", "answer", "words"),
    [
        ("/token", (401, {"error": "invalid_client"}), "refused the login (invalid_client)"),
        ("/token", (500, b"<html>"), "is down"),
        ("/token", (200, {"access_token": "a", "userinfo": {"sub": "a", "groups": ["support"]}}), "unusable"),
        ("/keys", (200, []), "log has the cause"),
        (DISCOVERY, (200, b"<html>"), "unusable"),
        (DISCOVERY, (200, {"issuer": "another"}), "did not pass the checks"),
    ],
)
def test_a_provider_that_answers_badly_lets_nobody_in(issuer, path, answer, words):
    browser = Client()
    address = way_back(browser, issuer)
    issuer.answers[path] = answer
    assert words in said(browser.get(address))
    assert not is_in(browser)


def test_a_provider_that_is_down_ends_no_login(issuer):
    browser, _ = log_in(issuer)
    issuer.close()
    assert Client().get("/admin/sso/").status_code == 502
    assert is_in(browser)


@pytest.mark.parametrize(("error", "shown"), [("access_denied", "(access_denied)"), ("Call us now", "(error)")])
def test_an_error_in_the_address_shows_only_its_code(issuer, error, shown):
    page = said(Client().get("/admin/sso/callback/", {"error": error, "error_description": "Call us now"}))
    assert shown in page
    assert "Call us" not in page


@pytest.mark.parametrize(
    ("wanted", "reached"),
    [
        ("/admin/search/?q=a%20b", "/admin/search/?q=a%20b"),
        ("/admin/\r\nx", "/admin/%0D%0Ax"),
        *((elsewhere, "/admin/") for elsewhere in ("https://example.com/admin/", "//example.com", "/\\example.com")),
    ],
)
def test_a_login_leads_on_to_the_admin_alone(issuer, wanted, reached):
    browser = Client()
    assert browser.get(way_back(browser, issuer, next=wanted)).url == reached


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("FCAUDIT_OIDC_ISSUER", "http://login.example.com"),
        ("FCAUDIT_OIDC_ISSUER", f"https://login.example.com{DISCOVERY}"),
        ("FCAUDIT_OIDC_CLIENT_ID", ""),
        ("FCAUDIT_PUBLIC_URL", ""),
        ("FCAUDIT_OIDC_LOGIN_MINUTES", "1441"),
        *(
            ("FCAUDIT_OIDC_GROUPS", groups)
            for groups in ("", "a", "a=viewer", "a=boss:x", "a=superuser:x", "=superuser", "a=viewer:x, b=operator:y")
        ),
    ],
)
def test_a_bad_setting_is_named_at_start(name, value):
    with pytest.raises(ImproperlyConfigured, match=name):
        load(**VARIABLES | {name: value})


def test_passwords_cannot_be_switched_off_with_no_other_way_in():
    with pytest.raises(ImproperlyConfigured, match="nobody could log in"):
        load(FCAUDIT_PASSWORD_LOGIN="false")


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "authlib", None)
    with pytest.raises(ImproperlyConfigured, match=r"fcaudit\[sso\]"):
        load(**VARIABLES)
