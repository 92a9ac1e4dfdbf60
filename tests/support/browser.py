"""The admin in Chromium, used as a person would: in their language, by keyboard on a laptop or by touch on a phone."""

from pathlib import Path
from typing import NamedTuple

from django.utils import translation
from playwright.sync_api import expect

PHONE, LAPTOP = {"width": 390, "height": 844}, {"width": 1280, "height": 800}
_LAYOUT_FAULTS = Path(__file__).with_name("layout_faults.js").read_text()


class Setup(NamedTuple):
    mode: str
    language: str
    device: str


class Person:
    """Tests name things in English, and this finds them in the person's language.

    Each page's layout is checked before it is used. `faults` gathers errors in the console, and requests elsewhere.
    """

    def __init__(self, chromium, server, visitor, setup):
        self.name, self.language, self.on_phone = visitor.name, setup.language, setup.device == "phone"
        self.page = chromium.new_page(
            base_url=server.url,
            locale={"en": "en-GB", "zh-hans": "zh-CN"}[setup.language],
            timezone_id="Asia/Shanghai",
            viewport=PHONE if self.on_phone else LAPTOP,
            has_touch=self.on_phone,
        )
        self.main, self.faults = self.page.get_by_role("main"), []
        self.page.context.add_cookies([{"name": "sessionid", "value": visitor.cookies["sessionid"], "url": server.url}])
        self.page.on("console", lambda message: message.type == "error" and self.faults.append(message.text))
        self.page.on("pageerror", self.faults.append)
        self.page.on("request", lambda request: request.url.startswith(server.url) or self.faults.append(request.url))

    def words(self, english, context=None, **values):
        with translation.override(self.language):
            text = translation.pgettext(context, english) if context else translation.gettext(english)
        assert self.language == "en" or text != english, f"{english!r} is not in the catalogue"
        return text % values

    def layout_faults(self):
        self.page.wait_for_load_state()
        return self.page.evaluate(_LAYOUT_FAULTS)

    def _check_layout(self):
        faults = self.layout_faults()
        assert not faults, (self.page.url, faults)

    def button(self, english, **values):
        return self.main.get_by_role("button", name=self.words(english, **values), exact=True)

    def link(self, english, **values):
        return self.main.get_by_role("link", name=self.words(english, **values), exact=True)

    def field(self, english):
        return self.main.get_by_label(self.words(english)).first

    def use(self, control):
        control.wait_for()
        self._check_layout()
        if self.on_phone:
            control.tap()
        else:
            control.press("Enter")

    def confirm(self, control):
        """Gives the question that the browser asked first."""
        asked = []
        self.page.once("dialog", lambda dialog: (asked.append(dialog.message), dialog.accept()))
        self.use(control)
        [question] = asked
        return question

    def open(self, english, **values):
        """Follows a link of the side bar."""
        side = self.page.locator("#side")
        if self.on_phone:
            self.use(side.get_by_text(self.words("Menu"), exact=True))
        with self.page.expect_navigation():
            self.use(side.get_by_role("link", name=self.words(english, **values)).first)

    def search(self, text):
        self.page.get_by_role("searchbox").fill(text)
        with self.page.expect_navigation():
            self.page.keyboard.press("Enter")

    def sees(self, english, **values):
        expect(self.main).to_contain_text(self.words(english, **values))
        self._check_layout()
