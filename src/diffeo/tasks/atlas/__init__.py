"""Atlases: a template, and a warp from it to each subject."""

from diffeo.tasks.atlas.build import build_atlas
from diffeo.tasks.atlas.result import Atlas

__all__ = ["Atlas", "build_atlas"]
