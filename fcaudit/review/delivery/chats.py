"""Writes a message in the formats of Slack, Feishu (or Lark) and DingTalk, and reads the errors in their responses."""

import base64
import hmac
import html
import json
import re
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlencode, urlsplit

from django.utils.translation import gettext_noop

from fcaudit.models.notifications import Webhook

# Feishu and DingTalk both refuse a request whose body is larger.
_LARGEST_BODY = 20_000
# Slack splits a longer text into several messages, even in the middle of a code span or a link.
_LONGEST_SLACK_TEXT = 4000
# Where a chat would see a link or a mention: example.com, https://, @all, <at user_id="all">, [label](address).
# An amount such as 12.50 is neither, and is passed over.
_LINK_OR_MENTION = re.compile(r"(?P<amount>(?<![\w.])\d+\.\d+(?!\.?\w))|[.:@<](?=\S)|\](?=[(\[])")
_ZERO_WIDTH_SPACE = "\u200b"

_BAD_ADDRESS = gettext_noop("The chat knows no bot at this address, or the bot is switched off.")
_TOO_FAST = gettext_noop("The bot was sent too many messages.")
_REFUSED = gettext_noop("The receiver answered with an error.")
_UNCONFIRMED = gettext_noop("The answer did not confirm the message. Check that the address is the bot's webhook.")
_FEISHU_ERRORS = {
    9499: _REFUSED,
    11232: _TOO_FAST,
    19001: _BAD_ADDRESS,
    19021: gettext_noop("The bot refused the signature. Check its secret, and this server's clock."),
    19022: gettext_noop("The bot does not allow this server's IP address."),
    19024: gettext_noop("The message lacks the bot's keyword. Add fcaudit to its keywords."),
}
_DINGTALK_ERRORS = {
    300001: _BAD_ADDRESS,
    300005: _BAD_ADDRESS,
    310000: gettext_noop("The bot's security settings refused it. Check its secret, keywords and IP addresses."),
    400101: _BAD_ADDRESS,
    400102: _BAD_ADDRESS,
    400106: _BAD_ADDRESS,
    410100: _TOO_FAST,
}


class ChatLine(NamedTuple):
    # Such as a tool's name. It is sent as text, whatever it holds.
    name: str
    # Our own words, which link to `url`.
    detail: str
    url: str


class Button(NamedTuple):
    # Our own words.
    label: str
    url: str


class ChatMessage(NamedTuple):
    title: ChatLine
    # The most important first.
    lines: Sequence[ChatLine]
    # Our own words.
    footer: str
    # Lines that a user or a model may have written, such as arguments. They are sent as text, and link to nothing.
    quoted: Sequence[str] = ()
    buttons: Sequence[Button] = ()


class ChatRequest(NamedTuple):
    url: str
    body: dict[str, Any]


def request(channel: str, webhook: Webhook, message: ChatMessage) -> ChatRequest:
    """Build the request.

    Do so for each attempt, as its signature expires in an hour. If it is too large, the last lines are dropped.
    """
    while True:
        made = _FORMATS[channel](webhook, message)
        if _fits(channel, made.body):
            return made
        if message.lines:
            message = message._replace(lines=message.lines[:-1])
        elif len(message.quoted) > 1:
            message = message._replace(quoted=[*message.quoted[:-2], "…"])
        else:
            return made


def _fits(channel: str, body: dict[str, Any]) -> bool:
    return len(body["text"]) <= _LONGEST_SLACK_TEXT if channel == "slack" else len(json.dumps(body)) <= _LARGEST_BODY


def inert(text: str) -> str:
    """Break up what looks like a link or a mention with a zero-width space.

    Chats and mail programs activate those even in plain text, and offer no escape.
    """
    return _LINK_OR_MENTION.sub(lambda found: found["amount"] or found[0] + _ZERO_WIDTH_SPACE, text)


def _slack(webhook: Webhook, message: ChatMessage) -> ChatRequest:
    """Only `text`, which every receiver of Slack's form shows."""

    def escaped(text: str) -> str:
        return html.escape(text, quote=False)

    def as_code(text: str) -> str:
        """Outside a code span, `_a_` would be set in italics."""
        return "`" + escaped(inert(text)).replace("`", "'") + "`"

    def as_link(label: str, url: str) -> str:
        return f"<{escaped(url)}|{escaped(label)}>"

    def written(line: ChatLine) -> str:
        return f"{as_code(line.name)} {as_link(line.detail, line.url)}"

    lines = [written(message.title), *(f"• {written(line)}" for line in message.lines), *map(as_code, message.quoted)]
    if message.buttons:
        lines.append(" · ".join(as_link(*button) for button in message.buttons))
    return ChatRequest(webhook.url, {"text": "\n".join([*lines, escaped(message.footer)])})


def _feishu(webhook: Webhook, message: ChatMessage) -> ChatRequest:
    """Rich text, in which a link or a mention is an element of its own."""

    def paragraph(line: ChatLine, bullet: str = "") -> list[dict[str, str]]:
        name = {"tag": "text", "text": f"{bullet}{inert(line.name)} "}
        return [name, {"tag": "a", "text": line.detail, "href": line.url}]

    content = [paragraph(message.title), *(paragraph(line, "• ") for line in message.lines)]
    content += [[{"tag": "text", "text": inert(line)}] for line in message.quoted]
    content += [[{"tag": "a", "text": button.label, "href": button.url}] for button in message.buttons]
    content.append([{"tag": "text", "text": message.footer}])
    # Of `zh_cn` and `en_us` one is enough, and is then shown to every reader.
    post = {"zh_cn": {"title": f"[fcaudit] {message.title.detail}", "content": content}}
    body: dict[str, Any] = {"msg_type": "post", "content": {"post": post}}
    if webhook.secret:
        seconds = str(int(time.time()))
        # Feishu signs an empty message, with the time and the secret as the key.
        body |= {"timestamp": seconds, "sign": _signature(key=f"{seconds}\n{webhook.secret}", text="")}
    return ChatRequest(webhook.url, body)


def _dingtalk(webhook: Webhook, message: ChatMessage) -> ChatRequest:
    """Plain text, as DingTalk documents no way to escape its Markdown. Each link ends its line."""
    lines = [f"[fcaudit] {inert(message.title.name)}: {message.title.detail}"]
    lines += [f"• {inert(line.name)}: {line.detail}" for line in message.lines]
    lines += [f"> {inert(line)}" for line in message.quoted]
    lines += [f"{button.label}: {button.url}" for button in message.buttons]
    body = {"msgtype": "text", "text": {"content": "\n".join([*lines, message.footer, message.title.url])}}
    if not webhook.secret:
        return ChatRequest(webhook.url, body)
    milliseconds, parts = str(int(time.time() * 1000)), urlsplit(webhook.url)
    signature = _signature(key=webhook.secret, text=f"{milliseconds}\n{webhook.secret}")
    query = dict(parse_qsl(parts.query)) | {"timestamp": milliseconds, "sign": signature}
    return ChatRequest(parts._replace(query=urlencode(query)).geturl(), body)


def _signature(*, key: str, text: str) -> str:
    return base64.b64encode(hmac.digest(key.encode(), text.encode(), "sha256")).decode()


_FORMATS: dict[str, Callable[[Webhook, ChatMessage], ChatRequest]] = {
    "slack": _slack,
    "feishu": _feishu,
    "dingtalk": _dingtalk,
}


def error_in(channel: str, answer: Any) -> tuple[str, str] | None:
    """What went wrong although the status was 2xx: our explanation, and the receiver's own code and words."""
    fields = answer if isinstance(answer, dict) else {}
    # Feishu once answered only with `StatusCode`.
    code, errcode = _number(fields.get("code", fields.get("StatusCode"))), _number(fields.get("errcode"))
    # A bot's address may have been given as a Slack or signed webhook. But someone's own receiver may well answer
    # {"code": 200} or {"code": 20000} for a success, so there only Feishu's own codes count.
    if code and (channel == "feishu" or code in _FEISHU_ERRORS or code // 1000 == 19):
        return _FEISHU_ERRORS.get(code, _REFUSED), f"{code} {fields.get('msg', '')}"
    if errcode and (channel == "dingtalk" or (errcode != 200 and "errmsg" in fields)):
        return _DINGTALK_ERRORS.get(errcode, _REFUSED), f"{errcode} {fields.get('errmsg', '')}"
    if channel == "slack" and (fields.get("ok") is False or fields.get("success") is False):
        return _REFUSED, str(fields.get("error", ""))
    if (channel == "feishu" and code != 0) or (channel == "dingtalk" and errcode != 0):
        return _UNCONFIRMED, ""
    return None


def _number(value: Any) -> int | None:
    return int(value) if isinstance(value, int | str) and re.fullmatch(r"-?[0-9]{1,12}", str(value)) else None
