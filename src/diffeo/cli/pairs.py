"""`diffeo register` and `diffeo posterior`."""

from pathlib import Path
from typing import Any, Literal

import diffeo
from diffeo.cli import display, inputs, options
from diffeo.cli.output import ResultFolder
from diffeo.cli.writing import in_type_of, suffix_like, write_like, write_map
from diffeo.data.coerce import Data
from diffeo.data.image import Image
from diffeo.io.formats import PICTURES, format_of

Family = Literal["auto", "lddmm", "cpab", "rigid", "similarity", "affine"]


def register(
    moving: Path,
    fixed: Path,
    /,
    *,
    output: options.Folder,
    space: Family = "auto",
    matching: options.Matching = options.DEFAULT_MATCHING,
    mask: Path | None = None,
    landmarks: tuple[Path, Path] | None = None,
    move_points: bool = False,
    iterations: int | None = None,
    device: options.Device = "cpu",
    overwrite: options.Overwrite = False,
    reading: options.Reading = options.DEFAULT_READING,
) -> None:
    """Find the warp that carries one signal, image or shape onto another.

    Writes report.html, warp.diffeo and warped.*.

    Args:
        moving: The data to move.
        fixed: The data to match.
        space: The family of warps. auto is cpab for images and signals, and lddmm for shapes.
        mask: An image of the part of FIXED that counts.
        landmarks: Two files of landmarks, on MOVING and on FIXED, to match as well.
        move_points: Let control points move to where they explain most.
        iterations: The most evaluations at each level.
    """
    names = ("report.html", "warp.diffeo", "warped", f"warped{suffix_like(fixed)}")
    given = (moving, fixed, mask, *(landmarks or ()))
    with ResultFolder(output, "register", names, overwrite, given) as folder:
        data = inputs.pair(moving, fixed, reading)
        parts: Any = data
        if landmarks is not None:
            parts = [
                [d, inputs.landmarks_on(d, path, reading)] for d, path in zip(data, landmarks, strict=True)
            ]
        with display.progress() as progress:
            result = diffeo.register(
                *parts,
                space=space,
                mask=inputs.mask(mask),
                move_points=move_points,
                iterations=iterations,
                device=device,
                progress=progress,
                **matching.arguments,
            )
        if result.ignored:
            print(f"{result.ignored:,} missing values were left out.")
        with folder.publishing() as draft:
            warped = result.warped if landmarks is None else result.warped[0]
            diffeo.write(draft / "warp.diffeo", result.warp)
            _write_warped(draft / "warped", warped, data[0], (moving, fixed))
            diffeo.plot.write_report(draft / "report.html", result)
        print(f"Open {output / 'report.html'} in a browser.")


def posterior(
    moving: Path,
    fixed: Path,
    /,
    *,
    output: options.Folder,
    space: Family = "auto",
    matching: options.Matching = options.DEFAULT_MATCHING,
    mask: Path | None = None,
    draws: int = 1000,
    chains: int = 4,
    sampler: Literal["hmc", "metropolis"] = "hmc",
    warmup: int | None = None,
    thin: int = 1,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
    reading: options.Reading = options.DEFAULT_READING,
) -> None:
    """Draw the plausible warps between a pair, and map how uncertain each position is.

    Writes posterior.diffeo, mean.* (MOVING under the mean warp) and uncertainty.*.

    Args:
        moving: The data to move.
        fixed: The data to match.
        space: The family of warps.
        mask: An image of the part of FIXED that counts.
        draws: For each chain.
        chains: Independent chains, whose agreement is checked.
        sampler: hmc tunes itself, and is far more efficient.
        warmup: The iterations that tune the sampler and are not kept.
        thin: Keep one iteration in this many.
    """
    names = ("posterior.diffeo", "mean", f"mean{suffix_like(fixed)}", "uncertainty")
    with ResultFolder(output, "posterior", names, overwrite, (moving, fixed, mask)) as folder:
        data = inputs.pair(moving, fixed, reading)
        chain = {
            "draws": draws,
            "chains": chains,
            "sampler": sampler,
            "warmup": warmup,
            "thin": thin,
            "rng": seed,
        }
        with display.progress() as progress:
            result = diffeo.sample_posterior(
                *data, space, mask=inputs.mask(mask), progress=progress, **chain, **matching.arguments
            )
        print(
            f"R-hat is at most {result.rhat.max():.3f}, with at least {result.ess.min():.0f} effective draws."
        )
        with folder.publishing() as draft:
            diffeo.write(draft / "posterior.diffeo", result)
            _write_warped(draft / "mean", result.warp.apply(data[0]), data[0], (moving, fixed))
            write_map(draft / "uncertainty", result.uncertainty(), data[0])


def _write_warped(stem: Path, warped: Data, moving: Data, paths: tuple[Path, Path]) -> None:
    # A warped image lies on the fixed one's grid, which that one's format can hold.
    model = paths[isinstance(warped, Image)]
    if isinstance(moving, Image) and moving.array.dtype.kind == "f" and format_of(model) is PICTURES:
        model = model.with_suffix(".tif")  # Grey levels would round its values.
    write_like(stem, in_type_of(warped, moving), model)
