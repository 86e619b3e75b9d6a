"""Sixteen items at once, so that one source serves vector registers and GPU threads."""
