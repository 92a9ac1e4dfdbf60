"""Follows each linked figure of the admin, and counts the calls that it leads to."""

import html
import re
from urllib.parse import urljoin

from tests.support.admin import text_of

_LINK = re.compile(r"<a ([^>]*)>(.*?)</a>", re.DOTALL)
_LISTS = re.compile(r"/admin/(fcaudit/call|blocked|other-models|missing-parameters/calls|approvals|outcomes)/(\?|$)")
_ROW = re.compile(r'class="tool" href="/admin/fcaudit/call/([^/]+)/change/')
_CARD = re.compile(r'class="card waiting".*?/admin/fcaudit/call/([^/]+)/change/', re.DOTALL)


def figures(page):
    """The address and the promised count of each. A number that leads to calls must be marked, and be the one shown."""
    found = []
    for attributes, content in _LINK.findall(page.partition("<main")[2] or page):
        if not (address := re.search(r'href="([^"]*)"', attributes)):
            continue
        url, words = html.unescape(address[1]), text_of(f"<main {content}")
        if promised := re.search(r'data-calls="(\d+)"', attributes):
            shown = " ".join([words, *re.findall(r'title="([^"]*)"', attributes)])
            # A link may also be a name, with its count beside it.
            assert "<code>" in content or f"{int(promised[1]):,}" in re.findall(r"\d+(?:,\d{3})*", shown), shown
            found.append((url, int(promised[1])))
        else:
            assert not (_LISTS.search(url) and re.search(r"(^| )[\d,]+%?$", words)), f"{words} is not marked"
    return found


class Crawler:
    def __init__(self, user):
        self.user, self.behind = user, {}

    def check(self, page):
        """Gives how many figures the page has, all of which agree with their lists."""
        promised = figures(page)
        listed = [(url, len(self.calls(url))) for url, _ in promised]
        assert listed == promised
        return len(promised)

    def calls(self, url):
        url = url[url.index("/admin/") :]
        if url not in self.behind:
            self.behind[url] = [call for page in self._pages(url) for call in self._on(url, page)]
            assert len(set(self.behind[url])) == len(self.behind[url]), url
        return self.behind[url]

    def _on(self, url, page):
        if url.startswith("/admin/unknown-names/"):
            # A kind leads to its groups and a group to its names, which lead to calls.
            names = figures(page[page.index('<section class="card') :])
            return list(dict.fromkeys(call for name, _ in names for call in self.calls(name)))
        # Calls that await the user are listed apart, below the queue.
        return _ROW.findall(page) or _CARD.findall(page.partition('<h2 class="part">')[0])

    def _pages(self, url):
        while url:
            yield (page := self.user.page(url))
            onward = re.search(r'rel="next" href="([^"]+)"', page)
            url = onward and urljoin(url, html.unescape(onward[1]))
