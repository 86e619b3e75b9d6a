"""Minimisers and samplers on plain arrays."""
