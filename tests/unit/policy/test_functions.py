"""`sum`, `typed`, `returned_by`, and the runtime's math, lists, optional and bindings extensions."""

import pytest

from fcaudit.policy import omissions
from fcaudit.policy.redaction import MASK
from fcaudit.policy.rules import Expression, ExpressionError, Scope, Template

IBAN = "DE89370400440532013000"
SPACED = "DE89 3704 0044 0532 0130 00"
ARGS = {
    "n": 90.0,
    "half": 2.5,
    "mixed": [2, 0.5, 10, 1.0],
    "items": [{"price": 0.1, "count": 3}, {"price": 7, "count": 1}],
}


def value(text, **variables):
    return Expression(text).evaluate(Scope(**{"args": ARGS} | variables))


def call(result, tool="payees", status="succeeded"):
    return {"tool": tool, "arguments": {}, "status": status, "result": result}


@pytest.mark.parametrize(
    "text",
    [
        "sum([0.1, 0.2]) == 0.3 && sum([]) == 0 && sum([1 / 3, 2 / 3]) == 1 && sum([1u, 2]) == 3",
        "sum(args.items.map(i, i.price * i.count)) == 7.3",
        "sum([9223372036854775807, 1]) > 9223372036854775807",
        "math.round(args.n) == 90 && math.round(90) == 90 && math.round(args.half) == 3",
        "math.round(-args.half) == -3",
        "math.round(1.005 * 100) / 100 == 1.01",
        "math.floor(-1 / 3) == -1 && math.ceil(1 / 3) == 1 && math.trunc(-7 / 2) == -3",
        "math.abs(-1 / 3) == 1 / 3 && math.sign(-1 / 3) == -1",
        "math.sqrt(0.01) == 0.1 && math.sqrt(1 / 9) == 1 / 3 && math.sqrt(2) > 1.414 && math.sqrt(2) < 1.415",
        "math.greatest(1 / 3, 0.3) == 1 / 3 && math.least(args.mixed) == 0.5 && math.least(args.n) == 90",
        "math.greatest(1, args.half, 2) == 2.5",
        "math.isFinite(args.n) && !math.isNaN(args.n) && !math.isInf(1 / 3) && math.bitAnd(args.n, 2) == 2",
        "args.mixed.sort() == [0.5, 1, 2, 10] && [10 / 3, 2 / 3, 1].sort() == [2 / 3, 1, 10 / 3]",
        "['b', 'a'].sort() == ['a', 'b'] && [].sort() == []",
        "[duration('2h'), duration('1h')].sort()[0] == duration('1h')",
        "args.items.sortBy(i, -i.price)[0].count == 1",
        "[90, args.n, 1 / 3, 2 / 6].distinct().size() == 2",
        "args.mixed.slice(1, 3).reverse() == [10, 0.5] && [[1], [2, [3]]].flatten(2) == [1, 2, 3]",
        "'abc'.reverse() == 'cba'",
        "lists.range(args.n).size() == 90 && sum(lists.range(size(args.items)).map(i, args.items[i].count)) == 4",
        "args.?tip.orValue(0) == 0 && args.?half.orValue(0) == 2.5 && !args.?a.b.hasValue()",
        "args.items.first().value().count == 3 && args.items[?5].price.orValue(1) == 1",
        "args.?half.optMap(h, h / 3).value() == 5 / 6",
        "[?args.?tip, ?args.?n] == [90] && {?'tip': args.?tip, 'n': 1} == {'n': 1}",
        "'%d'.format([?args.?tip, 1]) == '1'",
        "cel.bind(i, args.items[0], cel.bind(i, i.price * i.count, i == 0.3))",
        "cel.bind(unused, args.absent, true) && cel.bind(tip, args.tip, !has(args.tip) || tip < 5)",
        # Left to itself, the runtime gives each of these names an item of the loop before it.
        "[1, 2, 3].exists(i, i == 2) && cel.bind(x, 5, x) == 5",
        "!args.mixed.all(i, i > 1) && args.?n.optMap(n, n).value() == 90",
        "[1, 2, 3].exists(i, i == 2) && [2, 1].sortBy(i, i) == [1, 2]",
    ],
)
def test_what_is_true(text):
    assert value(text) is True


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("sum([1, '2'])", "sum takes only numbers"),
        ("sum([true])", "sum takes only numbers"),
        ("sum([null])", "sum takes only numbers"),
        ("sum(args.n)", "sum does not apply"),
        ("math.least(args.items.filter(i, false))", "empty list"),
        ("math.sqrt(-1)", "no square root"),
        ("[1, 'a'].sort()", "one kind"),
        ("lists.range(args.n * 1000000000)", "from 0 to 1,000"),
        ("[args.?n]", "orValue"),
        ("typed(args.items)", "typed does not apply"),
        ("lists.range(1000).map(a, lists.range(1000).map(b, lists.range(1000)))", "budget"),
        ("lists.range(1000).all(a, lists.range(1000).distinct().size() > 0)", "budget"),
        ("lists.range(1000).all(a, sum(lists.range(1000)) > 0)", "budget"),
        ("cel.bind(a, lists.range(1000), " + "cel.bind(a, a + a + a + a, " * 8 + "size(a)" + ")" * 9, "budget"),
        ("cel.bind(a, lists.range(1000), " + "cel.bind(a, [a, a, a, a], " * 8 + "a.flatten(9)" + ")" * 9, "budget"),
    ],
)
def test_what_is_an_error(text, complaint):
    with pytest.raises(ExpressionError, match=complaint):
        value(text)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("lists.range(5000)", "0 to 1,000"),
        ("args.?tip", "orValue"),
        ("cel.bind(d, duration('1d'), d)", "no.* duration"),
    ],
)
def test_what_can_never_work_is_found_without_running(text, complaint):
    with pytest.raises(ExpressionError, match=complaint):
        raise Expression(text).fault()


@pytest.mark.parametrize(
    "text",
    [
        "calls[0].result.?card.orValue('') == ''",
        "calls[0].?result.card.orValue(0) == 0",
        "calls.last().result.card.orValue('') == ''",
        "calls.map(c, c.?result).exists(r, r.card.orValue(0) == 0)",
        "cel.bind(r, calls[0].?result, r.card.orValue(0) == 0)",
        "calls[0].?result.optMap(r, r.?card.orValue(0)).value() == 0",
        "calls.sortBy(c, c.tool).slice(0, 1)[0].result.card == ''",
    ],
)
def test_a_redacted_field_is_never_taken_for_an_absent_one(text):
    calls = [call({"card": MASK, "bank": "N26"})]
    with pytest.raises(ExpressionError, match="redacted"):
        value(text, calls=calls)
    assert isinstance(value(text.replace("card", "bank"), calls=calls), bool)
    assert value("calls[0].?result.card.hasValue()", calls=calls) is True


@pytest.mark.parametrize(
    ("sought", "message"),
    [
        (IBAN, f"Pay {IBAN.lower()}."),
        (IBAN, f"Pay 20 to {SPACED} now"),
        (IBAN, SPACED.replace(" ", "\u00a0")),
        (SPACED, f"IBAN:{IBAN}, please"),
        (IBAN, f"{IBAN} 20 euros"),
        (IBAN, f"请转账到{SPACED}这个账户"),
        ("NL91ABNA0417164300", "to nl91 abna 0417 1643 00 please"),
        ("GB29NWBK60161331926819", "GB29 NWBK 601613 31926819"),
        ("IT60X0542811101000000123456", "IT60 X054 2811 1010 0000 0123 456"),
        ("BE68539007547034", "BE68 5390 0754 7034 from savings"),
        ("+491701234567", "call +49 170 1234567"),
        ("al@example.org", "Write to <Al@Example.org>."),
        ("al@example.org", "发给al@example.org。"),
        ("12 Main St.", "Ship to 12 Main St., Leeds"),
        ("#W123", "order #W123?"),
        ("2024-01-05", "on 2024-01-05 14:30"),
        ("张三", "给张三转50元"),
        (50, "给张三转50元"),
        (50.0, "Send $50."),
        (50, "Send 50.00"),
        (50.5, "Send 50.50"),
        (-5, "by -5"),
        (1500, "1 500 euros"),
        (10**30, "1" + "0" * 30),
    ],
)
def test_a_value_that_was_typed(sought, message):
    assert value("typed(args.v)", args={"v": sought}, said=["Hello", message]) is True


@pytest.mark.parametrize(
    ("sought", "message"),
    [
        ("DE89 3704", SPACED),
        ("0532 0130 00", SPACED),
        (IBAN[:-2], IBAN),
        ("NL91", "NL91 ABNA 0417 1643 00"),
        ("0417164300", "NL91 ABNA 0417 1643 00"),
        *((50, text) for text in ("150", "50.5", "0.50", ".50", "-50", "50,000", "50.000", "50 000", "50万", "A-50")),
        *(("al@example.org", text) for text in ("hal@example.org", "x.al@example.org", "al@example.org.uk")),
        ("example.org", "al@example.org"),
        ("https://example.org", "https://example.org/al"),
        ("12 Main St", "112 Main St"),
        ("12 Main St", "12 Main Street"),
        ("jose", "jose\u0301"),
        ("therapist", "the rapist"),
        ("Hello there", "there"),
        ("DE89.*", IBAN),
        *((empty, "a . b") for empty in ("", " ", ".", None)),
    ],
)
def test_a_value_that_was_not_typed_whole(sought, message):
    assert value("typed(args.v)", args={"v": sought}, said=["Hello", message]) is False


def test_typed_searches_megabytes_and_is_within_the_budget():
    said = ["a " * 500_000, "1" * 1_000_000, IBAN]
    assert value("!typed(args.v) && typed(args.iban)", args={"v": "a " * 20_000 + "b", "iban": IBAN}, said=said)
    with pytest.raises(ExpressionError, match="budget"):
        value("lists.range(1000).exists(i, typed(i))", said=said)


@pytest.mark.parametrize(
    ("sought", "earlier", "expected"),
    [
        (IBAN, call({"payees": [{"iban": IBAN}]}), True),
        (IBAN, call([IBAN, MASK]), True),
        (90, call({"n": 90.0}), True),
        (10**30, call({"n": 1e30}), True),
        (IBAN, call([IBAN], "trusted", "returned"), True),
        (IBAN, call([IBAN], status="returned"), False),
        *((IBAN, call([IBAN], status=status), False) for status in ("refused", "failed", "unknown", "duplicate")),
        (IBAN, call([IBAN, MASK], "read_bill"), False),
        (IBAN, call({"note": f"Pay {IBAN}", IBAN: 1}), False),
        (1, call([True, "1"]), False),
        ("", call([""]), False),
        (None, call([None]), False),
    ],
)
def test_returned_by(sought, earlier, expected):
    text = "returned_by(args.v, 'payees') || returned_by(args.v, 'trusted')"
    assert value(text, args={"v": sought}, calls=[earlier], trust_returned={"trusted"}) is expected


@pytest.mark.parametrize("hidden", [MASK, omissions.TOO_LARGE])
def test_returned_by_does_not_guess_at_what_is_hidden(hidden):
    for sought in (IBAN, hidden):
        with pytest.raises(ExpressionError, match="redacted or was left out"):
            value("!returned_by(args.v, 'payees')", args={"v": sought}, calls=[call({"iban": hidden})])


def test_what_the_functions_read_is_known():
    template = Template("{typed(args.a)} {cel.bind(o, facts.?order, returned_by(o.id.orValue(''), 'payees'))}")
    assert (template.uses, template.facts) == ({"args", "said", "calls", "facts"}, {"order"})
    assert Expression("returned_by(1, 'payes')").reads.tool_names == [("payes", 15)]
