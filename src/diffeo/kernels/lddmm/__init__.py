"""Sums of Gaussians, geodesics, and the points that they carry."""
