"""Counts a loop, then two regions, and sums up a recording if one is named."""

import sys

import unhalted

with unhalted.EventSet(["task-clock", "page-faults", "steal", "instructions"]) as counters:
    squares = [number * number for number in range(1_000_000)]
for name, value in counters.read().items():
    print(name, counters.unsupported.get(name) or f"{value} {counters.units[name]}")

regions = unhalted.Regions("task-clock,page-faults")


@regions.region("step")
def step() -> int:
    return sum(squares)


with regions.region("solve"):
    for _ in range(3):
        step()
print(regions)

for path in sys.argv[1:]:
    tasks = unhalted.read_recording(path, "tasks", interval="1h")
    print(path, "was busiest with", max(zip(tasks["run_ns"], tasks["name"]), key=lambda pair: pair[0])[1])
