"""How many threads or processes to use. It loads nothing heavy, so that a command can ask before numpy starts."""

import os

PROCESSORS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
THREADS = min(4, PROCESSORS)  # each holds some 30 MiB of buffers at most
