import argparse
from contextlib import ExitStack, closing

from benchmarks.neighbours.loads import LOADS
from benchmarks.speed import __doc__ as description
from benchmarks.speed.features.table import GROUPS
from benchmarks.speed.parts import PARTS
from benchmarks.speed.targets import Tool
from tests.support.services import Postgres

parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=description)
parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)} (default: all)")
parser.add_argument("--seconds", type=float, default=10, help="a multiple of the background jobs' 5 s period")
parser.add_argument("--rounds", type=int, default=5)
parser.add_argument("--rows", type=int, default=1_000_000, help="calls and records for `full`; spends for `neighbours`")
parser.add_argument("--loads", nargs="+", choices=LOADS, help="for `neighbours` (default: all)")
parser.add_argument("--sustain", type=float, default=60, help="seconds of unbroken load from 64 clients, for `dbos`")
parser.add_argument("--groups", nargs="+", choices=GROUPS, help="for `features` (default: all)")
parser.add_argument("--only", default="", help="for `features`: a pattern that a row's feature or interface must have")
parser.add_argument("--profile", action="store_true", help="for `long_jobs`, `mcp`, `adoption` and `conversation`")
parser.add_argument("--minutes", type=int, default=10, help="for `soak`")
options = parser.parse_args()
if unknown := set(options.parts) - set(PARTS):
    parser.error(f"there is no part named {unknown.pop()}")

for name in options.parts or PARTS:
    print(f"\n== {name}", flush=True)
    with ExitStack() as stack:
        postgres = stack.enter_context(closing(Postgres(durable=True)))
        PARTS[name](stack, Tool(stack), postgres, options)
