"""The airline example, on a part of the recordings. `make airline` plays them all."""

from dataclasses import replace

from benchmarks.airline import report
from benchmarks.airline.play import play
from benchmarks.airline.recordings import conversations


def test_the_airline_policy_on_the_writes_of_the_short_first_trials(embedded_server, endpoint, shared):
    folder = shared / "data/tau_airline"
    writes = [replace(one, steps=[step for step in one.steps if step.label]) for one in conversations(folder)]
    chosen = [one for one in writes if one.name.endswith("-trial0") and len(one.steps) <= 2]
    played = play(embedded_server, endpoint, folder, chosen)

    wrong_and_right = [" ".join(line.split()[:3]) for line in report.table(played)][1:]
    assert wrong_and_right == [
        "bag_allowance 2 0",
        "may_cancel 2 0",
        "same_journey 2 0",
        "compensation_is_due 1 1",
        "basic_economy_is_fixed 0 1",
        "not_flown 0 1",
        "Stopped 7 3",
        "Of 16 13",
    ]
