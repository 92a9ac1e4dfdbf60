"""fcaudit as people get it: installed with no checkout in reach, or cloned and started with make."""

import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import httpx
import pytest

from tests.support.admin import Visitor
from tests.support.api import Api, verdicts
from tests.support.deployment import ROOT
from tests.support.services import until
from tests.support.tools import REFUND, refund

UV = [sys.executable, "-m", "uv", "--quiet"]
NO_CHECKOUT = {"PYTHONPATH": "", "FCAUDIT_HANDLERS": ""}


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as one commit, so that what is tested includes changes that are not yet committed."""
    if not (shutil.which("git") and (ROOT / ".git").exists()):
        pytest.skip("this is not a git checkout")
    copy = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], ["commit", "-m", "Snapshot"]):
        run(*git, *command, cwd=copy)
    return copy


def install(requirement, directory):
    """Into a new environment, with only the dependencies that the package declares. Gives the command."""
    run(*UV, "venv", "--python", sys.executable, directory)
    run(*UV, "pip", "install", "--python", directory, "-c", ROOT / "requirements/base.txt", requirement, cwd=directory)
    return [str(directory / "bin/fcaudit")]


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    directory = tmp_path_factory.mktemp("dist")
    run(*UV, "build", "--python", sys.executable, "--out-dir", directory, repository)
    return next(directory.glob("*.whl"))


@pytest.fixture(scope="module")
def from_wheel(wheel, tmp_path_factory):
    return install(wheel, tmp_path_factory.mktemp("from-wheel"))


def test_the_wheel_has_one_top_level_name(wheel):
    with zipfile.ZipFile(wheel) as archive:
        assert {Path(name).parts[0] for name in archive.namelist() if ".dist-info/" not in name} == {"fcaudit"}


def test_installing_from_git_gives_all_that_the_wheel_holds(repository, wheel, tmp_path):
    run(
        *UV,
        "pip",
        "install",
        "--python",
        sys.executable,
        "--no-deps",
        "--target",
        tmp_path,
        f"git+{repository.as_uri()}",
    )
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/RECORD")]
        assert [name for name in names if (tmp_path / name).read_bytes() != archive.read(name)] == []
    assert (tmp_path / "bin/fcaudit").is_file()


def test_the_installed_demo_runs(deploy, from_wheel):
    deployment = deploy("embedded", empty=True, program=from_wheel, **NO_CHECKOUT)
    demo = deployment.start(command="demo").wait_for()
    password, key = until(lambda: re.search(r"Password: +(\S+)\s+API key: +(\S+)", demo.log.read_text())).groups()
    assert len(Api(demo.url, key).get("calls").json()["results"]) == 100

    with Visitor(demo.url) as visitor:
        home = visitor.log_in("demo", password).text
        pages = [visitor.page(link) for link in set(re.findall(r'<a href="(/admin/[^"?]*)"', home))]
    assert len(pages) > 3
    files = set(re.findall(r'"(/static/[^"]+)"', "".join([*pages, httpx.get(f"{demo.url}/api/docs").text])))
    assert any(file.startswith("/static/fcaudit/") for file in files)
    assert {httpx.get(demo.url + file, verify=False).status_code for file in files} == {200}
    assert demo.stop() == 0


def test_the_installed_wheel_guards_a_refund(deploy, from_wheel, endpoint):
    deployment = deploy("celery", empty=True, program=from_wheel, **NO_CHECKOUT)
    tool = endpoint(lambda _: {"receipt": "R-51"})
    key = deployment.run("createapp", "desk").stdout.split()[-1]
    app = Api(deployment.serve().url, key)
    app.tool("refund", **REFUND, handler=tool.handler)
    app.own("u-7", "ticket", "TKT-A")
    app.own("u-8", "ticket", "TKT-B")

    turn = app.turn(refund(), ("refund", {"ticket_id": "TKT-A", "amount": 30}), refund(amount=90), refund("TKT-B"))
    assert verdicts(turn) == ["succeeded", "missing_field", "out_of_range", "forbidden"]
    assert verdicts(app.turn(refund("TKT-Z"), refund(amount=True))) == ["not_found", "wrong_type"]
    assert verdicts(app.turn(refund(), conversation="another", run="1")) == ["duplicate"]
    stranger = app.propose(refund(), actor="u-9")
    assert verdicts(stranger.json()) == ["forbidden"]
    assert "R-51" not in stranger.text
    assert turn["calls"][0]["id"] not in stranger.text
    assert len(tool.received) == 1
