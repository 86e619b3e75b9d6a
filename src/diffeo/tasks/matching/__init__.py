"""What every task that fits a warp to data shares: checked pairs, their mismatch, and the descent on it."""

from diffeo.tasks.matching.mismatch import Matching, matching

__all__ = ["Matching", "matching"]
