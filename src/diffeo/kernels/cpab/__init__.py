"""Flows of piecewise affine fields."""
