"""--encoding, on each command that reads people's text files."""

import pytest
from django.core.management import CommandError, call_command

from tests.support.api import ok

OWNERS = "sep=,\nresource_type,resource_id,owner\nticket,007,张伟\n"
TOOLS = '[{"name": "ping", "description": "北京", "effect": "read"}]'
CASES = "- {name: 北京, tool: ping, expect: allowed}"


@pytest.fixture
def server(embedded_server):
    return embedded_server


@pytest.mark.parametrize(
    ("encoding", "mark"),
    [("gbk", ""), ("utf-16", ""), ("UTF-16LE", "\ufeff"), ("gb18030", "\ufeff"), ("utf8", "\ufeff")],
)
def test_a_file_is_read_in_the_encoding_that_is_named(app, tmp_path, capsys, encoding, mark):
    owners, tools, cases = tmp_path / "owners.csv", tmp_path / "tools.json", tmp_path / "cases.yaml"
    for file, text in ((owners, OWNERS), (tools, TOOLS), (cases, CASES)):
        file.write_text(mark + text, encoding)
    call_command("loadowners", "--app", app.name, owners, "--encoding", encoding)
    call_command("loadtools", "--app", app.name, tools, "--encoding", encoding)
    call_command("testpolicy", tools, cases, "--encoding", encoding)
    assert [record["owner"] for record in ok(app.get("ownership"))["results"]] == ["张伟"]
    assert ok(app.get("tools/ping"))["description"] == "北京"
    assert "Cases: 1 passed." in capsys.readouterr().out


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (OWNERS.encode("gbk"), [], "line 3: this is not UTF-8 text.*--encoding"),
        (OWNERS.encode("utf-16"), ["--encoding", "gbk"], "line 1: this is not gbk text"),
        (OWNERS.encode(), ["--encoding", "utf-16"], "this is not utf-16 text"),
        (OWNERS.encode("utf-16")[:-1], ["--encoding", "utf-16"], "this is not utf-16 text"),
        (b"", ["--encoding", "ansi"], "'ansi' is not a text encoding"),
        (b"", ["--encoding", "base64"], "'base64' is not a text encoding"),
    ],
)
def test_the_wrong_encoding_is_named(app, tmp_path, content, flags, message):
    (tmp_path / "owners.csv").write_bytes(content)
    with pytest.raises(CommandError, match=message):
        call_command("loadowners", "--app", app.name, tmp_path / "owners.csv", *flags)
    assert ok(app.get("ownership"))["results"] == []
