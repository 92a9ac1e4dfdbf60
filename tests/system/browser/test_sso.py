"""Single sign-on in Chromium, which enforces the content security policy and keeps cookies from other sites."""

from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.support.issuer import Issuer
from tests.support.services import free_port


@pytest.fixture
def issuer():
    with closing(Issuer()) as issuer:
        yield issuer


def test_a_person_gets_in_by_their_group_and_is_refused_without_it(deploy, issuer, chromium):
    page, port = chromium.new_page(), free_port()
    # To the browser, this and the provider's 127.0.0.1 are different sites.
    url = f"http://localhost:{port}"
    deploy(
        "embedded",
        FCAUDIT_PUBLIC_URL=url,
        FCAUDIT_OIDC_ISSUER=issuer.url,
        FCAUDIT_OIDC_CLIENT_ID="fcaudit",
        FCAUDIT_OIDC_CLIENT_SECRET="secret",
        FCAUDIT_OIDC_GROUPS="admins=superuser",
        FCAUDIT_PASSWORD_LOGIN="false",
    ).start(port=port).wait_for()

    def log_in(*groups):
        issuer.claims = {"sub": "u-1", "preferred_username": "ada", "groups": groups}
        page.goto(f"{url}/admin/auth/user/")
        expect(page.get_by_label("Password")).to_have_count(0)
        page.get_by_role("link", name="Log in with single sign-on").click()
        page.get_by_role("link", name="Allow").click()

    log_in("admins")
    expect(page.get_by_role("row", name="ada")).to_contain_text("single sign-on")
    page.get_by_role("button", name="Log out").click()
    page.wait_for_url("**/admin/login/")
    log_in("former-admins")
    expect(page.get_by_role("main")).to_contain_text("None of your groups has a role here")
