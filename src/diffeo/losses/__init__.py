"""The mismatch of two data objects."""

from diffeo.losses.differences import SSD, Robust
from diffeo.losses.loss import Loss

__all__ = ["SSD", "Loss", "Robust"]
