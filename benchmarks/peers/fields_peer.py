"""ANTsPy as the reader and writer of displacement fields."""

import ants


def resample(moving, fixed, transforms):
    fixed, moving = ants.image_read(fixed), ants.image_read(moving)
    return ants.apply_transforms(fixed, moving, transforms).numpy()


def register(moving, fixed, prefix):
    """The files of a short SyN registration, and the image that they give."""
    found = ants.registration(
        ants.image_read(fixed),
        ants.image_read(moving),
        "SyN",
        outprefix=prefix,
        aff_iterations=(20, 10, 5, 0),
    )
    return found["fwdtransforms"], resample(moving, fixed, found["fwdtransforms"])
