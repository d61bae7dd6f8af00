"""The clock of every expiry. It runs on while the machine sleeps, and cannot be set."""

import time


def now() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)
