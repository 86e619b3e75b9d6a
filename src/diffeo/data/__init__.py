"""Grids, images and shapes."""
