import argparse
import tempfile
from contextlib import closing
from pathlib import Path

from benchmarks.airline import __doc__ as description
from benchmarks.airline import report
from benchmarks.airline.play import play
from benchmarks.airline.recordings import conversations
from tests.support.deployment import ROOT, Deployment
from tests.support.tool_server import ToolServer

parser = argparse.ArgumentParser(prog="python -m benchmarks.airline", description=description)
parser.add_argument("--data", type=Path, default=ROOT.parent / "shared/data/tau_airline", help="the recordings' folder")
parser.add_argument("--list", nargs="+", default=[], choices=["wrong", "right", "no_effect"], help="print these writes")
options = parser.parse_args()
if not (options.data / "conversations.jsonl").is_file():
    parser.error(f"{options.data} has no conversations.jsonl")

with tempfile.TemporaryDirectory() as directory, closing(Deployment(directory)) as server, ToolServer() as tools:
    played = play(server.serve(), tools.endpoint, options.data, conversations(options.data))
    tools.shutdown()
for label in options.list:
    print(f"== {label}", *report.listing(played, label), "", sep="\n")
print(*report.table(played), sep="\n")
