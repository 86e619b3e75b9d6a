"""The rigid or affine part of a warp, for registrations and atlases."""
