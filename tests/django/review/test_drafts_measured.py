"""The aims for a drafted policy, on one set of recordings. `make drafts` measures all four."""

from contextlib import closing

from benchmarks.drafts import figures, recordings
from benchmarks.drafts.study import Study
from tests.support.deployment import Deployment


def test_a_draft_from_half_of_a_shops_conversations_suits_the_other_half(tmp_path, shared):
    with closing(Deployment(tmp_path)) as deployment:
        study = Study(deployment, recordings.read(shared / "data/tau2_retail"))
        sound = figures.stops(figures.sound(study.backtest_in_worlds(study.held_out)))
        swapped = figures.stops(figures.swapped(study))

    assert figures.effects(study).writes_taken_for_reads == []
    paths = figures.paths(study)
    assert len(paths.found) >= 0.9 * len(study.recorded.owned_paths), paths.missed
    assert paths.spurious == []
    assert sound.blocked + sound.held + sound.not_judged < 0.01 * sound.total, sound.causes
    assert swapped.blocked > 0.9 * swapped.total
