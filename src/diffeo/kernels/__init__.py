"""Compiled loops on plain arrays, for the CPU and the GPU."""
