"""Count CPU time, steal and hardware events on Linux, and read unhalted's recordings.

>>> with EventSet(["task-clock", "page-faults"]) as counters:
...     total = sum(range(100_000))
>>> counters.read()["task-clock"] > 0
True
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from . import _native
from ._native import EventSet, __version__
from ._regions import Region, Regions, RegionTotal

__all__ = ["Event", "EventSet", "Region", "RegionTotal", "Regions", "__version__", "events", "read_recording"]


class Event(NamedTuple):
    """An event that this machine has a name for."""

    name: str
    unit: str
    description: str
    aliases: list[str]


def events() -> list[Event]:
    """Every event that this machine has a name for."""
    return [Event(*fields) for fields in _native.events()]


def read_recording(
    paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    rows: Literal["cpus", "tasks", "slices", "counters", "marks"] = "cpus",
    *,
    interval: str | float | None = None,
    start: str | float | None = None,
    end: str | float | None = None,
    columns: Iterable[str] | None = None,
) -> dict[str, list[Any]]:
    """The rows of `unhalted export`, as a list for each column, which pandas' and Polars' DataFrame take.

    `paths` are recordings or folders of them. A time is text such as "10ms", or seconds. What is unknown is None, and
    what the files have lost is reported in a warning.
    """
    files = [paths] if isinstance(paths, (str, os.PathLike)) else list(paths)
    times = [time if time is None or isinstance(time, str) else f"{time:.9f}s" for time in (interval, start, end)]
    requested = None if columns is None else [columns] if isinstance(columns, str) else list(columns)
    table, shortcomings = _native.columns(files, rows, times, requested)
    for shortcoming in shortcomings:
        warnings.warn(shortcoming, stacklevel=2)
    return table
