"""Pictures with different sets of channels."""

import numpy as np

from diffeo.data.image import Image


def with_colours(picture: Image, channels: int) -> Image:
    """A grey, RGB or translucent picture with `channels` channels. What is transparent becomes white."""
    if picture.n_channels == channels:
        return picture
    values = picture.channels(np.float32)
    white = np.iinfo(picture.array.dtype).max if picture.array.dtype.kind in "iu" else 1
    if len(values) in (2, 4):
        values = white + (values[:-1] - white) * values[-1] / white
    colours = channels - (channels in (2, 4))
    values = (
        np.repeat(values.mean(axis=0, keepdims=True), colours, axis=0) if len(values) != colours else values
    )
    values = np.concatenate([values, np.full_like(values[:1], white)])[:channels]
    return Image(np.moveaxis(values, 0, -1), picture.grid, -1, picture.name)
