import pytest

from fcaudit.core.traces import TraceContext

TRACE, SPAN = "ab12" * 8, "cd34" * 4
PARENT = f"00-{TRACE}-{SPAN}-01"


@pytest.mark.parametrize("given", [PARENT, f" {PARENT}\t", f"00-{TRACE}-{SPAN}-f1", f"07-{TRACE}-{SPAN}-01-more"])
def test_a_traceparent_is_passed_on_in_the_version_that_we_know(given):
    assert TraceContext.read(given).headers == {"traceparent": PARENT}


@pytest.mark.parametrize(
    "given",
    [
        *(None, 7, "", PARENT.upper(), PARENT[:-1], f"{PARENT}-more", f"{PARENT},{PARENT}", f"{PARENT}\r\nHost: x"),
        *(f"ff-{TRACE}-{SPAN}-01", f"00-{'0' * 32}-{SPAN}-01", f"00-{TRACE}-{'0' * 16}-01"),
    ],
)
def test_a_malformed_traceparent_is_ignored(given):
    assert TraceContext.read(given, "a=1") is None


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("a=1 , ,t@b=x:y", "a=1,t@b=x:y"),
        *((bad, None) for bad in ("", "a", "A=1", "a=1\r\nb: 2", "a=\0", "a=é", "a=" + "1" * 511, ["a=1"])),
    ],
)
def test_a_malformed_tracestate_is_dropped_alone(given, kept):
    assert TraceContext.read(PARENT, given) == TraceContext(PARENT, kept)
