"""Spaces of warps, and the warps themselves."""
