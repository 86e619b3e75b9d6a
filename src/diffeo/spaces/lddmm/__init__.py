"""Geodesics of sparse control points under a Gaussian kernel."""

from diffeo.spaces.lddmm.space import LDDMM

__all__ = ["LDDMM"]
