"""Suggests whether a tool reads or writes, and whether a write is `repeatable`.

A write that is taken for a read would lose every guard against repeats. So one sign of a write is enough for `write`,
and `read` needs more than a name, with nothing against it.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from fcaudit.policy.definition.effects import READ_WORDS, WRITE_WORDS
from fcaudit.review.suggestions.results import is_acknowledgement
from fcaudit.review.suggestions.traffic import Recent, SeenCall, Tool, words_of
from fcaudit.review.suggestions.values import Evidence, Suggestion

_WRITE_VERBS = WRITE_WORDS | {
    *("accept", "acknowledge", "activate", "add", "adjust", "allocate", "append", "apply", "approve", "archive"),
    *("assign", "attach", "ban", "block", "capture", "change", "checkin", "checkout", "claim", "clear", "close"),
    *("commit", "confirm", "consume", "copy", "create", "credit", "deactivate", "debit", "decline", "decrement"),
    *("deploy", "disable", "dispatch", "downgrade", "drop", "edit", "enable", "enroll", "escalate", "exchange"),
    *("execute", "forward", "freeze", "grant", "import", "increment", "insert", "install", "invite", "issue", "lock"),
    *("make", "mark", "merge", "modify", "move", "notify", "overwrite", "patch", "pause", "place", "pop", "post"),
    *("publish", "push", "put", "redeem", "register", "reject", "release", "rename", "renew", "replace", "reply"),
    *("reschedule", "reset", "restart", "restore", "return", "rotate", "save", "schedule", "set", "share", "ship"),
    *("sign", "start", "stop", "store", "submit", "subscribe", "suspend", "terminate", "toggle", "trigger"),
    *("unlock", "unsubscribe", "update", "upgrade", "upload", "upsert", "void", "write"),
    *("ack", "dispense", "prescribe", "spend", "settle", "deduct", "wipe", "mint", "provision", "unblock"),
}
# Wherever one of these stands in a name, it is taken for a verb.
_READ_VERBS = frozenset({"get", "fetch", "find", "lookup", "retrieve", "describe", "calculate", "compute", "think"})
# These are verbs only at the start: compare `list_guests` with `guest_list_signup`, and `read_mail` with `mail_read`.
_LEADING_READ_VERBS = frozenset(
    {"list", "search", "read", "look", "show", "view", "count", "check", "estimate", "preview", "compare", "is", "has"}
)
# `find_and_fix`, `check_in` and `get_next_ticket` all start as reads do.
_AGAINST_A_READ = frozenset(
    {"and", "or", "then", "next", "new", "sql", "token", "otp", "lease", "sale", "once", "funds", "money", "cash"}
    | {"bill", "refill", "fill", "hold", "run", "sync", "generate"}
)
_PHRASAL_VERB = re.compile(r"\b(check|count) (in|out|off|into|down)\b")
# A noun that makes the verb before it a noun too, as in `refund_status`.
_READ_NOUNS = READ_WORDS - {"read", "list", "view", "can", "is", "has"} | {"rate", "rates"}
_CAN_BE_NOUNS = frozenset(
    {"refund", "charge", "transfer", "deposit", "purchase", "payout", "return", "exchange", "credit", "book", "store"}
    | {"schedule", "issue", "post", "claim", "place", "release", "commit", "checkout", "share", "ship"}
)
# Doing one of these twice is not the same as doing it once, and is often what the user asked for.
_CUMULATIVE_VERBS = frozenset({"add", "append", "increment", "decrement", "toggle", "push", "pop"})
_MONEY_NOUNS = frozenset({"funds", "money", "credit", "payment", "balance", "charge", "fee", "refund"})
# The word that starts a sentence or a clause of a description, where its verb is.
_CLAUSE_START = re.compile(r"(?:^|[.;,]\s+|\b(?:and|or|then|also|will|it|this|which)\s+)(?=([a-z]+))")
# As in "The message is deleted afterwards".
_PASSIVE = re.compile(r"\b(?:is|are|be|gets?)\s+(?:[a-z]+ly\s+|then\s+|also\s+)?([a-z]+ed)\b")
# In a description these tell of the answer, as in "Returns the price".
_OF_THE_ANSWER = frozenset({"return", "make", "start", "stop", "credit", "debit", "schedule", "exchange"})

_FEWEST_REPEATS = 3
_SURE_CALLS = 20
_REMEMBERED_RUNS = 2_000
_REMEMBERED_CALLS_OF_A_RUN = 100


@dataclass
class _Repeats:
    """The calls that repeated an earlier one of their run, where neither is known to have failed."""

    count: int = 0
    # Of those that came with no call of a possible write in between, by whether the result was the same.
    results: Counter[bool] = field(default_factory=Counter)


@dataclass
class _Run:
    writes: int = 0
    # For each call: a hash of its result, and `writes` just after it.
    calls: dict[int, tuple[int | None, int]] = field(default_factory=dict)


def verb_of(tool: Tool) -> str | None:
    """The word of the tool's name that says that it writes, if that comes before any that says that it reads."""
    words = words_of(tool.name)
    for index, word in enumerate(words):
        if word in _READ_VERBS or (word in _LEADING_READ_VERBS and _leads(tool, word)):
            joined = (after for before, after in pairwise(words) if before in ("and", "or", "then"))
            return next((after for after in joined if after in _WRITE_VERBS), None)
        if word in _WRITE_VERBS:
            following = words[index + 1 : index + 2]
            is_noun = following and following[0] in _READ_NOUNS | _READ_VERBS and word in _CAN_BE_NOUNS
            return None if is_noun else word
    return None


def _leads(tool: Tool, word: str) -> bool:
    """Whether it starts the name, or the part after a namespace, as in `orders.list` and `shop__list_orders`."""
    return (word,) in (words_of(tool.name)[:1], words_of(_without_namespace(tool))[:1])


def _without_namespace(tool: Tool) -> str:
    return re.split(r"[.:]|__", tool.name)[-1]


def _signs_of_a_write(tool: Tool) -> Iterator[Evidence]:
    if _hints(tool).get("readOnlyHint") is False or _hints(tool).get("destructiveHint"):
        yield Evidence("hinted_write")
    if (method := _method(tool)) in ("PUT", "PATCH", "DELETE"):
        yield Evidence("http_method", {"method": method})
    if verb := verb_of(tool):
        yield Evidence("named_as_write", {"word": verb})


def _signs_of_a_read(tool: Tool) -> Iterator[Evidence]:
    if _hints(tool).get("readOnlyHint"):
        yield Evidence("hinted_read")
    if (method := _method(tool)) in ("GET", "HEAD"):
        yield Evidence("http_method", {"method": method})
    for word in words_of(tool.name):
        if word in _READ_VERBS or (word in _LEADING_READ_VERBS and _leads(tool, word)):
            yield Evidence("named_as_read", {"word": word})
            return


def _doubts_about_a_read(tool: Tool) -> Iterator[Evidence]:
    words = words_of(tool.name)
    # `get_refund` may show a refund, or obtain one.
    if odd := next((word for word in words if word in _AGAINST_A_READ or word in _WRITE_VERBS), None):
        yield Evidence("name_may_write", {"word": odd})
    elif phrasal := _PHRASAL_VERB.search(" ".join(words)):
        yield Evidence("name_may_write", {"word": phrasal[0]})
    elif words[:1] == ("list",) and len(words) > 1 and not any(word.endswith("s") or word == "all" for word in words):
        # `list_property` may put one on the market.
        yield Evidence("name_may_write", {"word": "list"})
    if verb := _described_write(tool):
        yield Evidence("described_as_write", {"word": verb})


def _described_write(tool: Tool) -> str | None:
    description = tool.definition.description[:1_000].lower()
    for word in (*_CLAUSE_START.findall(description), *_PASSIVE.findall(description)):
        verb = next((one for one in _stems(word) if one in _WRITE_VERBS), None)
        if verb and verb not in _OF_THE_ANSWER and not _is_denied(verb, description):
            return verb
    return None


def _described_read(tool: Tool) -> str | None:
    """The verb that starts its description, if that is one such as "Gets" or "Returns"."""
    stems = (stem for word in words_of(tool.definition.description[:40])[:1] for stem in _stems(word))
    return next((one for one in stems if one in _READ_VERBS | _LEADING_READ_VERBS | {"return"}), None)


def _stems(word: str) -> list[str]:
    """What it may be a form of. `marks`, `deleted` and `cancelled` each lose another ending."""
    endings = ("", "s", "es", "d", "ed", word[-3:]) if word.endswith("ed") else ("", "s", "es")
    return [word.removesuffix(ending) for ending in endings]


def _is_denied(verb: str, description: str) -> bool:
    """As in "It does not fetch or change anything"."""
    return re.search(rf"\b(not|never|without)\b[^.;,]{{0,60}}\b{verb}", description) is not None


def _hints(tool: Tool) -> dict[str, object]:
    return (tool.definition.document["mcp"] or {}).get("annotations") or {}


def _method(tool: Tool) -> str:
    return str(tool.definition.document["handler"].get("method", "")).upper()


def looks_like_a_read(tool: Tool) -> bool:
    """Before any call is seen."""
    if tool.definition.effect != "undeclared":
        return tool.definition.effect == "read"
    return any(_signs_of_a_read(tool)) and not any((*_signs_of_a_write(tool), *_doubts_about_a_read(tool)))


class Effects:
    def __init__(self, tools: list[Tool]) -> None:
        self._reads = {tool.name for tool in tools if looks_like_a_read(tool)}
        self._runs: Recent[Hashable, _Run] = Recent(_REMEMBERED_RUNS)
        self._repeats: defaultdict[str, _Repeats] = defaultdict(_Repeats)
        # By tool: how many results there were, other than failures, and how many only said that the call had worked.
        self._results: Counter[str] = Counter()
        self._acknowledgements: Counter[str] = Counter()

    def see(self, call: SeenCall) -> None:
        if call.failed:
            return
        if call.result is not None:
            self._results[call.tool.name] += 1
            self._acknowledgements[call.tool.name] += is_acknowledgement(call)
        run = self._runs.setdefault(call.run, _Run())
        same_call = hash((call.tool.name, repr(call.arguments)))
        result = None if call.result is None else hash(repr(call.result))
        if earlier := run.calls.get(same_call):
            repeats = self._repeats[call.tool.name]
            repeats.count += 1
            if result is not None and earlier[0] is not None and earlier[1] == run.writes:
                repeats.results[result == earlier[0]] += 1
        run.writes += call.tool.name not in self._reads
        if earlier or len(run.calls) < _REMEMBERED_CALLS_OF_A_RUN:
            run.calls[same_call] = (result, run.writes)

    def effect(self, tool: Tool) -> Suggestion | None:
        """None if the tool's effect is declared, or if nothing shows it."""
        of_a_write, of_a_read = list(_signs_of_a_write(tool)), list(_signs_of_a_read(tool))
        if tool.definition.effect == "read" and of_a_write:
            return _suggest(tool, "write", [*of_a_write, Evidence("declared_read")], doubtful=True)
        if tool.definition.effect != "undeclared" and not tool.written.get("effect_assumed"):
            return None
        if of_a_write:
            return _suggest(tool, "write", of_a_write, doubtful=False)
        if tool.definition.effect == "write":
            return None
        results = self._repeats[tool.name].results
        counts = {"same": results[True], "changed": results[False], "total": results.total()}
        changing = [Evidence("repeats_differ", counts)] if results[False] > results[True] else []
        steady = [Evidence("repeats_agree", counts)] if results[True] and not changing else []
        if of_a_read:
            return self._read(tool, [*of_a_read, *steady], [*_doubts_about_a_read(tool), *changing])
        if verb := _described_write(tool):
            return _suggest(tool, "write", [Evidence("described_as_write", {"word": verb})], doubtful=True)
        if changing:
            return _suggest(tool, "write", changing, doubtful=True)
        if results[True] >= _FEWEST_REPEATS:
            return _suggest(tool, "read", [*steady, Evidence("may_be_idempotent")], doubtful=True)
        return None

    def _read(self, tool: Tool, signs: list[Evidence], doubts: list[Evidence]) -> Suggestion:
        """A hint or a GET is the word of the tool's author. A name needs enough calls, and a second sign."""
        total, acknowledgements = self._results[tool.name], self._acknowledgements[tool.name]
        support = [Evidence("described_as_read", {"word": verb})] if (verb := _described_read(tool)) else []
        if acknowledgements and 2 * acknowledgements >= total:
            doubts = [*doubts, Evidence("only_acknowledges", {"count": acknowledgements, "total": total})]
        elif total and 2 * total >= min(tool.calls, _SURE_CALLS):
            support.append(Evidence("returns_data", {"count": total - acknowledgements, "total": total}))
        if not any(sign.code in ("hinted_read", "http_method") for sign in signs):
            if tool.calls < _SURE_CALLS:
                doubts = [*doubts, Evidence("few_calls_for_a_read", {"total": tool.calls, "needed": _SURE_CALLS})]
            elif not (support or doubts):
                doubts = [Evidence("only_its_name")]
        return _suggest(tool, "read", [*signs, *support, *doubts], doubtful=bool(doubts))

    def repeatable(self, tool: Tool) -> Suggestion | None:
        """For a write."""
        if tool.definition.repeatable or tool.definition.key:
            return None
        repeats = self._repeats[tool.name]
        seen = [Evidence("repeated_in_run", {"repeats": repeats.count, "total": tool.calls})] if repeats.count else []
        verb, is_frequent = verb_of(tool), repeats.count >= _FEWEST_REPEATS
        if _hints(tool).get("idempotentHint"):
            grounds = [Evidence("hinted_idempotent")]
        elif verb in _CUMULATIVE_VERBS and is_frequent and _MONEY_NOUNS.isdisjoint(words_of(tool.name)):
            grounds = [Evidence("named_as_cumulative", {"word": verb})]
        elif is_frequent and repeats.count * 20 >= tool.calls and verb not in WRITE_WORDS:
            grounds = []
        else:
            return None
        doubts = [] if grounds else [Evidence("repeats_may_be_mistakes")]
        if tool.definition.effect == "write":
            doubts.append(Evidence("loosens"))
        change = {"repeatable": True}
        return tool.suggest("effect", "repeatable", change, *seen, *grounds, *doubts, doubtful=bool(doubts))


def _suggest(tool: Tool, effect: str, evidence: list[Evidence], *, doubtful: bool) -> Suggestion:
    return tool.suggest("effect", effect, {"effect": effect}, *evidence, doubtful=doubtful)
