"""`diffeo monotone` and `diffeo distribution`."""

from pathlib import Path
from typing import Literal

import numpy as np

import diffeo
from diffeo.cli import options
from diffeo.cli.output import ResultFolder
from diffeo.data import checks
from diffeo.io.spreadsheet import write_table
from diffeo.io.tables.columns import read_columns

_ROWS = 501
_TAIL = 1e-4  # The probability that a distribution's table leaves out at each end.


def monotone(
    table: Path,
    /,
    *,
    output: options.Folder,
    x: str | None = None,
    y: str | None = None,
    loss: Literal["ssd", "robust"] = "ssd",
    direction: Literal["auto", "increasing", "decreasing"] = "auto",
    smoothness: float | Literal["auto"] = "auto",
    overwrite: options.Overwrite = False,
    cells: options.Cells = options.DEFAULT_CELLS,
) -> None:
    """Fit a smooth curve that only rises or only falls to two columns of a table.

    Writes curve.diffeo, curve.csv (the curve and its derivative) and fitted.csv (each row's residual).

    Args:
        table: A CSV file or a workbook.
        x: The heading or number of the inputs' column, if there are more than two.
        y: Likewise for the outputs.
        loss: robust ignores outliers.
        direction: Whether the curve rises or falls.
        smoothness: The weight of the prior. auto chooses it from the data, and 0 is maximum likelihood.
    """
    names = ("curve.diffeo", "curve.csv", "fitted.csv")
    with ResultFolder(output, "monotone", names, overwrite, [table]) as folder:
        inputs, outputs = read_columns(table, [x, y], **cells.given)
        increasing = "auto" if direction == "auto" else direction == "increasing"
        curve = diffeo.fit_monotone(inputs, outputs, loss, increasing=increasing, smoothness=smoothness)
        trend = "rises" if curve.increasing else "falls"
        print(f"The curve {trend}, with noise {curve.noise:.4g}. Rows left out: {curve.ignored}.")
        along, fitted = np.linspace(np.nanmin(inputs), np.nanmax(inputs), _ROWS), curve(inputs)
        with folder.publishing() as draft:
            diffeo.write(draft / "curve.diffeo", curve)
            _write(draft / "curve.csv", x=along, y=curve(along), derivative=curve.derivative(along))
            _write(draft / "fitted.csv", x=inputs, y=outputs, fitted=fitted, residual=outputs - fitted)


def distribution(
    table: Path,
    /,
    *,
    output: options.Folder,
    column: str | None = None,
    bounds: tuple[float, float] | None = None,
    smoothness: float | Literal["auto"] = "auto",
    draws: int = 0,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
    cells: options.Cells = options.DEFAULT_CELLS,
) -> None:
    """Fit a smooth distribution to a column of samples.

    Writes distribution.diffeo, distribution.csv (its density and CDF), and draws.csv if asked.

    Args:
        table: A CSV file or a workbook.
        column: The heading or number of the samples' column, if there are several.
        bounds: The lowest and highest possible value. Either may be inf.
        smoothness: The weight of the prior. auto chooses it from the data, and 0 is maximum likelihood.
        draws: How many new samples to draw.
    """
    checks.count(draws, "--draws", least=0)
    names = ("distribution.diffeo", "distribution.csv", "draws")
    with ResultFolder(output, "distribution", names, overwrite, [table]) as folder:
        (samples,) = read_columns(table, [column], **cells.given)
        law = diffeo.fit_distribution(samples, bounds=bounds, smoothness=smoothness)
        low, median, high = law.ppf([0.025, 0.5, 0.975])
        print(
            f"The median is {median:.4g}, and 95% lies from {low:.4g} to {high:.4g}. "
            f"Rows left out: {law.ignored}."
        )
        along = np.linspace(law.ppf(_TAIL), law.ppf(1 - _TAIL), _ROWS)
        with folder.publishing() as draft:
            diffeo.write(draft / "distribution.diffeo", law)
            _write(draft / "distribution.csv", x=along, pdf=law.pdf(along), cdf=law.cdf(along))
            if draws:
                _write(draft / "draws.csv", x=law.rvs(draws, seed))


def _write(path: Path, **columns: np.ndarray) -> None:
    write_table(path, [*columns], zip(*columns.values(), strict=True))
