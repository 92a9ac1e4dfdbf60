"""Runs one management command for each line of input, and ends its output with a NUL line."""

import sys
import traceback

from django.core.management import call_command

for line in sys.stdin:
    try:
        call_command(*line.rstrip("\n").split("\t"))
    except Exception:
        traceback.print_exc(file=sys.stdout)
    print("\0", flush=True)
