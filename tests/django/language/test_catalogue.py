"""The Chinese catalogue is sound, and it is what Django loads."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import polib
import pytest

from fcaudit.admin.access import GROUPS
from fcaudit.admin.vocabulary import WORDS
from fcaudit.models import Status
from fcaudit.reasons import FAULTS

ROOT = Path(__file__).parents[3]
CATALOGUE = "locale/zh_Hans/LC_MESSAGES/django.po"
SOURCE = ROOT / "fcaudit" / CATALOGUE


def translations(entries):
    return {(one.msgctxt, one.msgid, one.msgid_plural): one.msgstr_plural.get(0, one.msgstr) for one in entries}


@pytest.fixture(scope="module")
def chinese():
    """Without those that are missing or fuzzy."""
    return translations(polib.pofile(SOURCE).translated_entries())


def test_a_translation_keeps_the_placeholders_and_the_markup(chinese):
    def parts(text):
        return sorted(re.findall(r"%\(\w+\)\w|%.|\{\w*\}|<[^>]*>", text))

    assert [text for (_, one, many), text in chinese.items() if parts(text) != parts(many or one)] == []


def test_a_translation_can_stand_in_an_attribute(chinese):
    """Django takes a template's own strings, and so their translations, as safe."""
    assert [text for (_, one, _), text in chinese.items() if text.count('"') > one.count('"')] == []


def test_the_compiled_file_is_up_to_date(chinese):
    assert translations(polib.mofile(SOURCE.with_suffix(".mo"))) == chinese, "Run `make messages`."


def test_every_status_fault_and_role_has_a_word():
    assert {*Status.values, *FAULTS, *GROUPS} <= set(WORDS)


@pytest.mark.skipif(not shutil.which("xgettext"), reason="needs gettext")
def test_every_marked_string_is_translated(chinese, tmp_path):
    # Django writes beside the files that it reads.
    for part in ("fcaudit", "templates"):
        shutil.copytree(ROOT / part, tmp_path / part, ignore=shutil.ignore_patterns("locale", "__pycache__"))
    (tmp_path / "locale").mkdir()
    extract = [sys.executable, "-m", "django", "makemessages", "--locale", "zh_Hans"]
    subprocess.run(extract, cwd=tmp_path, env={"PATH": os.environ["PATH"]}, check=True)
    marked = translations(polib.pofile(tmp_path / CATALOGUE))
    assert marked.keys() == chinese.keys(), "Run `make messages`, and translate what it adds."
