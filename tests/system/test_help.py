"""`fcaudit --help`, as someone who has just installed it sees it."""

import re
import subprocess
import sys

import pytest

from tests.support.deployment import ROOT


def output_of(arguments, home):
    command = [sys.executable, "-m", "fcaudit", *arguments]
    output = subprocess.check_output(command, env={"HOME": str(home)}, cwd=home, text=True)
    assert not list(home.iterdir())
    return output


@pytest.mark.parametrize("arguments", [[], ["--help"], ["-h"], ["help"]])
def test_it_lists_our_commands_and_creates_nothing(arguments, tmp_path):
    ours = {path.stem for path in (ROOT / "fcaudit/management/commands").glob("[a-z]*.py")}
    listed = re.findall(r"^  (\w+) +\w", output_of(arguments, tmp_path), re.MULTILINE)
    assert set(listed) == ours | {"version"}


@pytest.mark.parametrize("arguments", [["serve", "--help"], ["help", "serve"]])
def test_a_commands_options_are_shown_and_nothing_is_created(arguments, tmp_path):
    assert "--bind HOST:PORT" in output_of(arguments, tmp_path)


def test_output_that_nobody_reads_to_the_end_gives_no_traceback(tmp_path):
    script = 'f="$0 -m fcaudit"; $f createapp shop >/dev/null; $f report --app shop --format csv | true'
    env = {"FCAUDIT_DATA_DIR": str(tmp_path), "PYTHONUNBUFFERED": "1"}
    ran = subprocess.run(["/bin/sh", "-c", script, sys.executable], env=env, capture_output=True, text=True)
    assert ran.stderr == ""
