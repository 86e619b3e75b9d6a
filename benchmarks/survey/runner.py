"""Running the cases in a worker process, so that no error, crash or endless loop ends the survey."""

import contextlib
import multiprocessing
import os
import signal
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import NamedTuple

from survey.cases import CASES, Reference, Setting
from survey.measure import Cost, measure

_MOST_SECONDS = 300  # For one row, with its compilation.


class Row(NamedTuple):
    setting: Setting
    cost: Cost
    reference: Reference
    spent: float  # The survey's own processor seconds for this row.


def run(settings):
    """The rows, and the error of each setting that failed."""
    rows, failures, worker = [], {}, _new_worker()
    for number, setting in enumerate(settings, start=1):
        if sys.stderr.isatty():
            print(f"\r\033[K{number}/{len(settings)} {setting}", end="", file=sys.stderr)
        try:
            with tempfile.TemporaryDirectory() as folder:
                rows.append(worker.submit(_row, setting, folder).result())
        except BrokenProcessPool:
            failures[setting], worker = f"It crashed, or took over {_MOST_SECONDS} s.", _new_worker()
        except Exception as error:
            failures[setting] = f"{type(error).__name__}: {error}"
    worker.shutdown()
    return rows, failures


def _new_worker():
    return ProcessPoolExecutor(1, multiprocessing.get_context("fork"))


def _row(setting, folder):
    start = _processor_seconds()
    signal.alarm(_MOST_SECONDS)  # A timer on processor time would make that clock coarse.
    with contextlib.chdir(folder), warnings.catch_warnings(action="ignore"):
        call, reference = CASES[setting](setting)
        return Row(setting, measure(call), reference, _processor_seconds() - start)


def _processor_seconds():
    """Of this process and its children."""
    return sum(os.times()[:4])
