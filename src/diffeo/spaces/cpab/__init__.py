"""CPAB transformations: flows of continuous, piecewise-affine velocity fields."""

from diffeo.spaces.cpab.space import CPAB

__all__ = ["CPAB"]
