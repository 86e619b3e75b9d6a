"""The results, as tables sorted by distance and as CSV."""

import csv
from dataclasses import asdict, replace

from survey.cases import LARGER

_RIVAL_SHARE = 0.5
_FAST_GROWTH = 1.5  # Leaves room for noise, and for data that outgrow the processor's caches.
_HEADINGS = ("ratio", "time", "MB", "growth", "case", "its time", "its MB", "rival or floor")
_LINE = "{:>8} {:>9} {:>7} {:>7}  {:<68} {:>9} {:>7}  {}"


def ratio(row):
    return row.cost.seconds / row.reference.cost.seconds


def growths(rows):
    """For each large setting, its time over the usual one's, as a multiple of the growth of its work."""
    seconds = {row.setting: row.cost.seconds for row in rows}
    return {
        large: seconds[large] / (LARGER * seconds[usual])
        for large in seconds
        if large.size == "large" and (usual := replace(large, size="usual")) in seconds
    }


def show(rows, failures, top):
    growth, ranked = growths(rows), sorted(rows, key=ratio, reverse=True)
    rivals, floors = ([row for row in ranked if row.reference.kind == kind] for kind in ("rival", "floor"))
    misses = sum(ratio(row) > _RIVAL_SHARE for row in rivals)
    growing = [row for row in rows if growth.get(row.setting, 0) > _FAST_GROWTH]
    growing.sort(key=lambda row: growth[row.setting], reverse=True)
    for title, part in (
        (f"Against rivals: {misses} of {len(rivals)} take over {_RIVAL_SHARE:.0%} of their time", rivals),
        (f"Against floors: {len(floors)}", floors),
        (f"Growing over {_FAST_GROWTH} times as fast as their work (!): {len(growing)}", growing),
    ):
        if part:
            print(f"\n{title}\n{_LINE.format(*_HEADINGS)}")
            print(*(_line(row, growth.get(row.setting)) for row in part[:top]), sep="\n")
    for setting, error in failures.items():
        print(f"FAILED {setting}: {error}")
    print(f"\n{len(rows)} rows in {sum(row.spent for row in rows):.0f} s, and {len(failures)} failed.")


def write_csv(path, rows):
    growth = growths(rows)
    records = [
        asdict(row.setting)
        | row.cost._asdict()
        | {"against": row.reference.kind, "reference": row.reference.name}
        | {f"reference_{key}": value for key, value in row.reference.cost._asdict().items()}
        | {"ratio": ratio(row), "growth": growth.get(row.setting), "survey_seconds": row.spent}
        for row in sorted(rows, key=ratio, reverse=True)
    ]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, records[0] if records else [])
        writer.writeheader()
        writer.writerows(records)


def _line(row, growth):
    grown = "" if growth is None else f"{growth:.2f}{'!' if growth > _FAST_GROWTH else ' '}"
    ours, theirs = ((_time(cost.seconds), f"{cost.megabytes:.1f}") for cost in (row.cost, row.reference.cost))
    return _LINE.format(f"{ratio(row):.2f}", *ours, grown, str(row.setting), *theirs, row.reference.name)


def _time(seconds):
    unit, factor = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * factor:.3g} {unit}"
