"""The admin in Chromium."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright


@contextmanager
def browsing(server, person, **options):
    """A page with this visitor's login. The test fails on any error in the console, or any request elsewhere."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    faults = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])
        page = browser.new_page(base_url=server.url, **options)
        page.context.add_cookies([{"name": "sessionid", "value": person.cookies["sessionid"], "url": server.url}])
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: request.url.startswith(server.url) or faults.append(request.url))
        yield page
    assert not faults
