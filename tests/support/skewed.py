"""`fcaudit` on a host whose clock is CLOCK_SKEW_S seconds ahead, or behind if that is negative."""

import os
import time

import time_machine

from fcaudit.cli import main

if __name__ == "__main__":
    time_machine.travel(time.time() + float(os.environ.get("CLOCK_SKEW_S", 0))).start()
    # time-machine's clock stands still until it is first read, and would lag by as long as the imports take.
    time.time()
    main()
