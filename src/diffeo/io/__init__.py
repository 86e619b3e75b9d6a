"""Data formats and the .diffeo container."""

from diffeo.io.folders import list_data, read_collection
from diffeo.io.formats import read_data, write_data

__all__ = ["list_data", "read_collection", "read_data", "write_data"]
