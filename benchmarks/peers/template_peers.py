"""ANTs' template building and fdasrsf's joint alignment, both at their defaults."""

import time

import numpy as np


def ants_template(images, labels):
    """Scales each image to [0, 1] and pads all to one size. Returns the labels in the template's frame."""
    import ants

    size = np.max([image.shape for image in images], axis=0)

    def padded(array):
        margins = size - array.shape
        return ants.from_numpy(np.pad(array, [(m // 2, m - m // 2) for m in margins]).astype(np.float32))

    subjects = [padded((image - image.min()) / np.ptp(image)) for image in images]
    start = time.perf_counter()
    template = ants.build_template(image_list=subjects)
    seconds = time.perf_counter() - start
    transforms = [ants.registration(template, subject, "SyN")["fwdtransforms"] for subject in subjects]
    total_seconds = time.perf_counter() - start
    gathered = [
        ants.apply_transforms(template, padded(label), transform, interpolator="nearestNeighbor").numpy()
        for label, transform in zip(labels, transforms, strict=True)
    ]
    return {"seconds": seconds, "total_seconds": total_seconds, "labels": gathered}


def fdasrsf_alignment(curves, times):
    import fdasrsf

    alignment = fdasrsf.fdawarp(np.asarray(curves, float).T, np.asarray(times, float))
    start = time.perf_counter()
    alignment.srsf_align(parallel=False, verbose=False)
    seconds = time.perf_counter() - start
    return {"seconds": seconds, "warped_times": times[0] + np.ptp(times) * alignment.gam.T}
