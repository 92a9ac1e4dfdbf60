import argparse
import tempfile
from contextlib import closing
from pathlib import Path

from benchmarks.drafts import __doc__ as description
from benchmarks.drafts import figures, recordings, timing
from benchmarks.drafts.labels import WRITES
from benchmarks.drafts.study import Study
from tests.support.deployment import ROOT, Deployment

parser = argparse.ArgumentParser(prog="python -m benchmarks.drafts", description=description)
parser.add_argument("--data", type=Path, default=ROOT.parent / "shared/data", help="the folder that holds the sets")
parser.add_argument("--sets", nargs="+", default=list(WRITES), choices=list(WRITES))
parser.add_argument("--only", choices=["figures", "timing"], help="run one part; the timing uses the first set")
parser.add_argument("--by-task", action="store_true", help="keep all the recordings of a task in the same half")
parser.add_argument("--one-world", action="store_true", help="draft from one conversation of each customer or task")
parser.add_argument("--doubtful", action="store_true", help="accept the doubtful suggestions too")
parser.add_argument("--details", action="store_true", help="also print each draft, and what stopped the calls")
parser.add_argument("--calls", type=int, default=100_000, help="how many calls to time the commands on")
options = parser.parse_args()
for name in options.sets:
    if not (options.data / name / "calls.jsonl").is_file():
        parser.error(f"{options.data / name} has no calls.jsonl")
sets = [recordings.read(options.data / name) for name in options.sets]

with tempfile.TemporaryDirectory() as directory, closing(Deployment(directory)) as deployment:
    if options.only != "timing":
        for recorded in sets:
            study = Study(
                deployment, recorded, by_task=options.by_task, one_world=options.one_world, doubtful=options.doubtful
            )
            if options.details:
                print(study.draft_file.read_text())
            print(*figures.report(study, options.details), "", sep="\n", flush=True)
    if options.only != "figures":
        for line in timing.report(deployment, sets[0], options.calls):
            print(line, flush=True)
