import gzip

import pytest

from fcaudit.checks import jsontext
from fcaudit.loaders.errors import LoadError
from fcaudit.loaders.turns import MAX_LINE_BYTES, read_turns

TURN = '{"actor": "José\u2028"}'.encode()
BODY = {"actor": "José\u2028"}


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "turns.jsonl"
        path.write_bytes(content)
        return list(read_turns(path))

    return load


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"])
@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"])
def test_lines_are_numbered_and_positions_add_up(load, start, ending):
    content = start + ending.join([TURN, b" ", TURN])
    first, second = load(content)
    assert (first.line, first.body, first.error, first.position) == (1, BODY, None, len(start + TURN + ending))
    assert (second.line, second.body, second.position) == (3, BODY, len(content))


@pytest.mark.parametrize(
    ("line", "error"),
    [
        (b'{"actor": ', "not JSON: Expecting value at column 11"),
        (b"[1]", "not a JSON object"),
        (b'{"actor": "Jos\xe9"}', "not UTF-8"),
        pytest.param(b" " * (MAX_LINE_BYTES - 1) + b"{}", "over 2 MiB", id="one byte over"),
        pytest.param("é".encode() * MAX_LINE_BYTES * 3, "over 2 MiB", id="far over"),
    ],
)
def test_a_broken_line_spares_the_next(load, line, error):
    content = line + b"\n" + TURN
    broken, following = load(content)
    assert broken.body is None
    assert error in broken.error
    assert (following.line, following.body, following.position) == (2, BODY, len(content))


@pytest.mark.parametrize("over", [0, 1, 2])
def test_a_line_at_the_limit_keeps_its_crlf_whole(load, over):
    first, second = load(b" " * (MAX_LINE_BYTES - 2 + over) + b"{}\r\n" + TURN)
    assert (first.body, second.line) == (None if over else {}, 2)


def test_poison_is_left_for_the_gate_to_judge(load):
    [turn] = load(b'{"proposal": {"amount": NaN, "amount": 1}}')
    assert jsontext.dumps(turn.body) == '{"proposal":{"amount":NaN,"amount":1}}'


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TURN.decode().encode("utf-16"), "not UTF-8"),
        (gzip.compress(TURN, mtime=0), "not UTF-8"),
        (b"[\n" + TURN + b",\n" + TURN + b"\n]", "each turn on one line"),
    ],
)
def test_a_file_of_another_kind_is_refused_whole(load, content, cause):
    with pytest.raises(LoadError, match=f"turns.jsonl, line 1: .*{cause}"):
        load(content)
