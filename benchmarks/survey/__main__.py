"""Time every public feature through each interface that offers it, beside a rival or a floor.

Inputs come from a seed. Rivals that need an environment of their own run if DIFFEO_PEERS names its Python.
"""

import sys
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parents[1])

import harness  # noqa: F401
import argparse
import re

from survey import catalogue, table
from survey.cases import AXES, CASES
from survey.runner import run


def parsed_arguments():
    parser = argparse.ArgumentParser(prog="python benchmarks/survey", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for 'feature variant'")
    for axis, values in AXES.items():
        parser.add_argument(f"--{axis}", nargs="+", choices=values, type=type(values[0]))
    parser.add_argument("--csv", type=Path, help="write every figure to this file")
    parser.add_argument("--top", type=int, help="show only so many rows of each table")
    parser.add_argument("--list", action="store_true", help="name the features, and time nothing")
    return parser.parse_args()


def is_chosen(setting, arguments):
    limits = {axis: values for axis in AXES if (values := getattr(arguments, axis))}
    on_axes = all(getattr(setting, axis) in values for axis, values in limits.items())
    return on_axes and re.search(arguments.pattern, setting.name)


def main():
    arguments = parsed_arguments()
    settings = [setting for setting in CASES if is_chosen(setting, arguments)]
    if not settings:
        sys.exit("No case matches. --list names the features.")
    if arguments.list:
        print(*dict.fromkeys(setting.feature for setting in settings), sep="\n")
        print(*(f"{name}: not timed, as {why}" for name, why in catalogue.NOT_TIMED.items()), sep="\n")
        return
    rows, failures = run(settings)
    if arguments.csv:
        table.write_csv(arguments.csv, rows)
    table.show(rows, failures, arguments.top)
    sys.exit(1 if failures else 0)


main()
