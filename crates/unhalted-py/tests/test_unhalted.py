"""The installed package, against work of known size. $UNHALTED is the binary that writes the recording."""

import mmap
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas
import polars
import pytest
import unhalted


def spin_for(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


def touch_pages(page_count):
    with mmap.mmap(-1, page_count * mmap.PAGESIZE) as memory:
        memory[:: mmap.PAGESIZE] = b"x" * page_count


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    path = tmp_path_factory.mktemp("recording") / "run.uhr"
    command = [sys.executable, "-c", "import time\nwhile time.process_time() < 0.7: pass"]
    subprocess.run([os.environ.get("UNHALTED", "unhalted"), "record", "-o", path, "--", *command], check=True)
    return path


def test_start_read_reset_and_stop():
    counters = unhalted.EventSet(["task-clock", "Page-Faults"])
    counters.start()
    touch_pages(300)
    assert 300 <= counters.read()["Page-Faults"] < 400
    counters.reset()
    time.sleep(0.2)
    spin_for(0.05)
    counts = counters.stop()
    assert 50e6 * 0.98 <= counts["task-clock"] < 200e6
    assert counts["Page-Faults"] < 50
    assert counters.read() == counts
    assert counters.units == {"task-clock": "ns", "Page-Faults": ""}


def test_unsupported_event_is_none_with_a_reason():
    with unhalted.EventSet("cs, cstate_none/x/") as counters:
        time.sleep(0.01)
    counts = counters.read()
    assert counts["cs"] >= 1
    assert counts["cstate_none/x/"] is None
    assert list(counters.unsupported) == ["cstate_none/x/"]
    assert "no cstate_none PMU" in counters.unsupported["cstate_none/x/"]


def test_papi_steal_events_sum_to_total():
    steal_events = [event for event in unhalted.events() if event.name.startswith("stealtime:::")]
    assert len(steal_events) == 1 + os.cpu_count()
    assert all(event.unit == "us" and event.description for event in steal_events)
    with unhalted.EventSet(event.name for event in steal_events) as counters:
        spin_for(0.05)
    if counters.unsupported:
        assert "CI" not in os.environ, counters.unsupported
        pytest.skip("needs a kernel that reports steal")
    total, *per_cpu = counters.read().values()
    assert abs(total - sum(per_cpu)) <= len(per_cpu)


def test_misuse_is_an_error():
    with pytest.raises(ValueError, match="near: task-clock"):
        unhalted.EventSet(["task-clok"])
    with pytest.raises(TypeError):
        unhalted.EventSet([1])
    counters = unhalted.EventSet("task-clock")
    with pytest.raises(RuntimeError, match="not been started"):
        counters.read()
    counters.start()
    with ThreadPoolExecutor() as pool, pytest.raises(RuntimeError, match="from another"):
        pool.submit(counters.read).result()
    if (child := os.fork()) == 0:
        try:
            counters.read()
        except RuntimeError as error:
            os._exit(0 if "fork" in str(error) else 1)
        os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert counters.read()["task-clock"] > 0


def test_nested_regions_have_per_thread_totals():
    regions = unhalted.Regions(["page-faults"])

    @regions.region("inner")
    def inner(page_count):
        touch_pages(page_count)
        return threading.get_native_id()

    def outer(page_count):
        with regions.region("outer"):
            touch_pages(100)
            return inner(page_count)

    with ThreadPoolExecutor(1) as pool:
        worker_tid = pool.submit(outer, 500).result()
    outer(200)
    with pytest.raises(ValueError), regions.region("failing"):
        int("x")
    totals = regions.totals()
    assert list(totals) == ["outer", "outer/inner", "failing"]
    assert totals["outer"].calls == 2
    assert 700 <= totals["outer/inner"].counts["page-faults"] < 800
    assert totals["outer"].counts["page-faults"] >= 900
    by_thread = {(total.thread, total.path): total for total in regions.totals_by_thread()}
    worker_total = by_thread[worker_tid, "outer/inner"]
    assert 500 <= worker_total.counts["page-faults"] < 600
    assert "  inner" in str(regions)
    with pytest.raises(TypeError, match="generator"):
        regions.region("lazy")(lambda: (yield))


def test_recording_loads_into_dataframes(recording):
    cpus = pandas.DataFrame(unhalted.read_recording(recording, interval=0.1, end="0.5s"))
    assert len(cpus) == 5 * os.cpu_count()
    assert cpus["busy_pct"].sum() > 5 * 80
    tasks = polars.DataFrame(unhalted.read_recording([recording.parent], "tasks", interval="1m"))
    assert tasks.filter("in_command")["run_ns"].sum() == pytest.approx(0.7e9, rel=0.15)
    assert list(unhalted.read_recording(recording, columns=["cpu", "busy_pct"])) == ["cpu", "busy_pct"]


def test_invalid_recording_errors(recording, tmp_path):
    with pytest.raises(FileNotFoundError):
        unhalted.read_recording(tmp_path / "absent.uhr")
    with pytest.raises(ValueError, match="is not an unhalted recording"):
        unhalted.read_recording(__file__)
    (tmp_path / "short.uhr").write_bytes(recording.read_bytes()[:-50])
    with pytest.warns(UserWarning, match="cut short"):
        assert unhalted.read_recording(tmp_path / "short.uhr")["cpu"]


def test_example_runs(recording):
    example = Path(__file__).parent.parent / "examples" / "count.py"
    stdout = subprocess.run([sys.executable, example, recording], check=True, capture_output=True, text=True).stdout
    assert "  step" in stdout
    assert "was busiest with python" in stdout


def test_manual_examples_run(recording, tmp_path, monkeypatch):
    manual = (Path(__file__).parents[3] / "docs" / "python.md").read_text()
    (tmp_path / "job").mkdir()
    for name in ["unhalted.uhr", "job/run.uhr"]:
        (tmp_path / name).write_bytes(recording.read_bytes())
    monkeypatch.chdir(tmp_path)
    namespace = {"work": lambda: spin_for(0.01), "pandas": pandas, "polars": polars}
    for block in manual.split("```python\n")[1:]:
        exec(block.split("```")[0], namespace)
    assert namespace["counters"].read()["task-clock"] >= 10_000_000
    assert "solve/step" in namespace["regions"].totals()
    assert len(namespace["cpus"]) > 0
    assert set(namespace["tasks"].columns) == {"rank", "name", "run_ns"}
