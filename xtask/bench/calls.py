"""Times the Python package's calls, and prints them as calls.c does."""

import statistics
import timeit

import unhalted

THREE = "task-clock,context-switches,page-faults"
JOBS = {
    "start and stop": (THREE, "counters.start(); counters.stop()"),
    "task time and switches": ("task-clock,context-switches", "counters.read()"),
    "with page faults": (THREE, "counters.read()"),
    "with a perf event": (THREE + ":u", "counters.read()"),
    "steal and busy": ("steal,busy", "counters.read()"),
    "a region": ("task-clock,context-switches", "with region: pass"),
}

for job, (events, statement) in JOBS.items():
    counters = unhalted.EventSet(events)
    region = unhalted.Regions(events).region("region")
    if "read" in statement:
        counters.start()
    batches = timeit.repeat(statement, globals=globals(), repeat=21, number=5000)
    print(f"Python {job}\t{statistics.median(batches) / 5000 * 1e9:.1f}")
