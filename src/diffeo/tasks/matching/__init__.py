"""What every task that fits a warp to data shares: checked pairs, their mismatch, and the descent on it."""

from diffeo.tasks.matching.descent import descend
from diffeo.tasks.matching.mismatch import Matching, matching
from diffeo.tasks.matching.objective import Term, evaluate

__all__ = ["Matching", "Term", "descend", "evaluate", "matching"]
