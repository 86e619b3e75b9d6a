"""Figures of data, spaces and warps, animations, and the HTML report.

Each figure is drawn into `ax`, a Matplotlib `Axes`, and returns it. Without one it makes a figure of its
own, apart from pyplot: save that with `.figure.savefig(path)`. Data passed as `over` is drawn underneath,
and decides which way the axes point and where volumes are sliced.
"""

from diffeo.plot.animation import animate_mode, animate_warp
from diffeo.plot.figures import (
    control_points,
    data,
    deformed_grid,
    jacobian,
    overlay,
    tessellation,
    trajectories,
    velocity,
)
from diffeo.plot.report import write_report

__all__ = [
    "animate_mode",
    "animate_warp",
    "control_points",
    "data",
    "deformed_grid",
    "jacobian",
    "overlay",
    "tessellation",
    "trajectories",
    "velocity",
    "write_report",
]
