"""Named, nestable regions of code."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterable
from typing import Any, Callable, NamedTuple, TypeVar, cast

from . import _native

Function = TypeVar("Function", bound=Callable[..., Any])


class RegionTotal(NamedTuple):
    """What a region counted, with the regions inside it. `thread` is a native id, or None for all threads."""

    path: str
    thread: int | None
    calls: int
    elapsed_ns: int
    counts: dict[str, int | None]
    estimates: list[str]
    """The events that took turns on the PMU, and whose counts are scaled."""


class Region:
    """A context manager, and a decorator. Any thread may use it, any number of times."""

    __slots__ = ("_name", "_regions")

    def __init__(self, regions: _native.Regions, name: str) -> None:
        self._regions = regions
        self._name = name

    def __enter__(self) -> None:
        self._regions.begin(self._name)

    def __exit__(self, *exception: object) -> None:
        self._regions.end(self._name)

    def __call__(self, function: Function) -> Function:
        pauses = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
        if any(check(function) for check in pauses):
            raise TypeError("a coroutine or generator does its work after the call; put a region inside it")
        begin, end, name = self._regions.begin, self._regions.end, self._name

        @functools.wraps(function)
        def counted(*arguments: object, **keywords: object) -> object:
            begin(name)
            try:
                return function(*arguments, **keywords)
            finally:
                end(name)

        return cast(Function, counted)


class Regions:
    """Counts events in named regions of code, with totals for each thread. str() gives a table."""

    def __init__(self, names: str | Iterable[str]) -> None:
        self._regions = _native.Regions(names)

    def region(self, name: str) -> Region:
        """A region, inside whichever is open on the thread that enters it."""
        if not isinstance(name, str):
            raise TypeError('a region needs a name: write @regions.region("name")')
        return Region(self._regions, name)

    def totals(self) -> dict[str, RegionTotal]:
        """Each region's totals over all threads, by a path such as "solve/step"."""
        return {fields[0]: RegionTotal(*fields) for fields in self._regions.totals(False)}

    def totals_by_thread(self) -> list[RegionTotal]:
        """Each region of each thread."""
        return [RegionTotal(*fields) for fields in self._regions.totals(True)]

    def __str__(self) -> str:
        return self._regions.table()
