"""The manual's examples, run as written but for the port. A `text` block is what the `sh` block before it prints."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.deployment import ROOT
from tests.support.provider import Call, Reply
from tests.support.services import free_port

BETWEEN = "--- end of example ---"


def examples(page):
    found = []
    for language, body in re.findall(r"^```(sh|text)\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        if language == "sh":
            found.append([body, None])
        else:
            found[-1][1] = body
    return found


def run_in_one_shell(script, directory):
    env = {name: value for name, value in os.environ.items() if not name.startswith(("FCAUDIT_", "PYTHONPATH"))}
    env["FCAUDIT_DATA_DIR"] = str(directory / "data")
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
    # Not a pipe, which a server in the background would keep open after the shell has failed.
    with tempfile.TemporaryFile("a+") as printed:
        options = {"stdout": printed, "stderr": subprocess.STDOUT, "process_group": 0}
        with subprocess.Popen(["bash", "-euo", "pipefail", "-c", script], cwd=directory, env=env, **options) as shell:
            try:
                shell.wait(150)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)
        printed.seek(0)
        output = printed.read()
    assert shell.returncode == 0, output
    return output


@pytest.mark.parametrize(
    "name", ["quickstart", "api", "guard-a-refund", "rollout", "returns-policy", "safe-payees", "order-totals"]
)
def test_the_examples_print_what_the_page_says(name, tmp_path):
    assert_prints_what_it_says((ROOT / f"docs/{name}.md").read_text(), tmp_path)


def assert_prints_what_it_says(page, tmp_path):
    if not (shutil.which("curl") and shutil.which("jq")):
        pytest.skip("curl and jq are not both installed")
    steps = examples(page.replace(":8000", f":{free_port()}"))
    output = run_in_one_shell("".join(f"{commands}echo {BETWEEN}\n" for commands, _ in steps), tmp_path)
    compared = [
        (printed.strip(), said.strip())
        for printed, (_, said) in zip(output.split(BETWEEN), steps, strict=False)
        if said
    ]
    assert len(compared) >= 3
    for printed, said in compared:
        assert printed == said


def test_an_existing_api_is_guarded_in_under_ten_commands(tmp_path):
    page = (ROOT / "docs/guard-an-api.md").read_text().partition("## Options")[0]
    shutil.copytree(ROOT / "examples/shop_api", tmp_path / "shop_api")
    assert_prints_what_it_says(page.replace(":9000", f":{free_port()}"), tmp_path)
    set_up = "".join(commands for commands, _ in examples(page.partition("## Try it")[0]))
    assert len(re.sub(r"<<'EOF'.*?^EOF", "", set_up, flags=re.DOTALL | re.MULTILINE).splitlines()) < 10


def test_a_log_becomes_an_enforced_policy_in_five_commands(tmp_path):
    page = (ROOT / "docs/find-a-policy.md").read_text()
    assert_prints_what_it_says(page, tmp_path)
    steps = examples(page.partition("## The five commands")[2].partition("## See it enforced")[0])
    assert len("".join(commands for commands, _ in steps).splitlines()) == 5
    excerpt = re.search(r"^```yaml\n(.*?)^```", page, re.DOTALL | re.MULTILINE)[1]
    assert excerpt in (tmp_path / "draft.yaml").read_text()


TEN_MINUTES_LATER = f"""
kill $GATE; wait $GATE; export CLOCK_SKEW_S=$((${{CLOCK_SKEW_S:-0}} + 600))
PYTHONPATH={ROOT} python -m tests.support.skewed serve --bind 127.0.0.1:8000 >> serve.log 2>&1 & GATE=$!
curl -sf --retry 60 --retry-delay 1 --retry-all-errors -o /dev/null http://127.0.0.1:8000/healthz
"""
PRESS_APPROVE = f"""
PYTHONPATH={ROOT} python - "$(sed -n 's/^Approve: //p' inbox.txt)" <<'EOF'
import httpx, sys
from tests.support.admin import form_fields
httpx.post(sys.argv[1], data=form_fields(httpx.get(sys.argv[1]).text) | dict(decision="approve")).raise_for_status()
EOF
"""


def test_a_refund_is_confirmed_in_the_chat_and_approved_ten_minutes_later(tmp_path):
    """As printed. The manager takes ten minutes, and so does the customer: the gate restarts with a later clock."""
    before, heading, after = (ROOT / "docs/ask-a-person.md").read_text().partition("## The refund is paid once")
    page = f"{before}```sh{TEN_MINUTES_LATER}{PRESS_APPROVE}{TEN_MINUTES_LATER}```\n{heading}{after}"
    for port in ("9000", "8025"):
        page = re.sub(rf"\b{port}\b", str(free_port()), page)
    shutil.copytree(ROOT / "examples/refund_chat", tmp_path, dirs_exist_ok=True)
    assert_prints_what_it_says(page, tmp_path)


def test_the_readmes_first_example_hands_out_the_refund_once(tmp_path, provider):
    """As printed, but for the install, the port, and a provider on loopback."""
    refund = Reply(Call("refund", {"order_id": "A-17"}))
    model, port = provider.model(refund, refund, Reply("It is under way.")), free_port()
    page = (ROOT / "README.md").read_text().replace("https://api.openai.com", model.url)
    page = page.replace("api.openai.com", "127.0.0.1").replace(":8000", f":{port}")
    (tmp_path / "app.py").write_text(re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE)[0])
    setup = examples(page)[1][0].replace("pip install .\n", "").replace("serve &", f"serve --bind 127.0.0.1:{port} &")
    wait = f"curl -s --retry 60 --retry-delay 1 --retry-all-errors --fail http://127.0.0.1:{port}/healthz"
    script = f"export OPENAI_API_KEY=sk-provider\n{setup}{wait}\npython app.py > 1.txt; python app.py > 2.txt; kill $!"
    run_in_one_shell(script, tmp_path)
    first, second = ((tmp_path / name).read_text() for name in ("1.txt", "2.txt"))
    assert ("name='refund'" in first, "name='refund'" in second, "It is under way." in second) == (True, False, True)
    assert model.received[0].headers["authorization"] == "Bearer sk-provider"


def test_the_example_of_rules_loads_and_passes_the_example_of_a_case(tmp_path):
    def yaml_blocks(name):
        return re.findall(r"^```yaml\n(.*?)^```", (ROOT / f"docs/{name}.md").read_text(), re.DOTALL | re.MULTILINE)

    (tmp_path / "tools.yaml").write_text(yaml_blocks("rules")[0])
    (tmp_path / "cases.yaml").write_text(yaml_blocks("file-formats")[-1])
    assert run_in_one_shell("fcaudit testpolicy tools.yaml cases.yaml", tmp_path).strip() == "Cases: 1 passed."


def test_every_command_is_in_the_reference():
    commands = {path.stem for path in (ROOT / "fcaudit/management/commands").glob("[!_]*.py")}
    assert commands - set(re.findall(r"^\| `(\w+)", (ROOT / "docs/commands.md").read_text(), re.MULTILINE)) == set()


def test_every_variable_is_in_the_reference():
    read = set(re.findall(r'"(FCAUDIT_\w+)"', (ROOT / "fcaudit/settings.py").read_text()))
    assert read - set(re.findall(r"`(FCAUDIT_\w+)`", (ROOT / "docs/settings.md").read_text())) == set()
