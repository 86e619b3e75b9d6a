"""CPAB transformations: flows of continuous, piecewise-affine velocity fields."""

from diffeo.spaces.cpab.space import CPAB
from diffeo.spaces.cpab.staged import StagedCPAB

__all__ = ["CPAB", "StagedCPAB"]
