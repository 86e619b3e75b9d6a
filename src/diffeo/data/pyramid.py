"""Smaller copies of images, for working from coarse to fine."""

import numpy as np

from diffeo.data.image import Image
from diffeo.kernels.devices import to_host


def filled(image: Image) -> Image:
    """`image` with each missing value replaced: by a straight line in a signal, else by its nearest."""
    channels = image.channels()
    if channels.dtype.kind != "f" or np.isfinite(channels).all():
        return image
    from scipy.ndimage import distance_transform_edt

    channels = to_host(channels).copy()
    for channel in channels:
        missing = ~np.isfinite(channel)
        if missing.all():
            channel[...] = 0
        elif image.ndim == 1:
            times = image.grid.coordinates(0)
            channel[missing] = np.interp(times[missing], times[~missing], channel[~missing])
        elif missing.any():
            nearest = distance_transform_edt(missing, image.grid.spacing, False, return_indices=True)
            channel[...] = channel[tuple(nearest)]
    return image.with_channels(channels)
