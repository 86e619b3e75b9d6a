"""greedy and DIPY on a pair of arrays, at their usual settings."""

import time

import numpy as np
import SimpleITK as sitk
from picsl_greedy import Greedy2D, Greedy3D


def _itk(array, spacing=1.0):
    image = sitk.GetImageFromArray(np.ascontiguousarray(array.T, np.float32))
    image.SetSpacing([float(spacing)] * array.ndim)
    return image


def _array(image):
    return sitk.GetArrayFromImage(image).T


def _affine_stage(moving, fixed, spacing):
    greedy = Greedy3D()
    images = {"fixed": _itk(fixed, spacing), "moving": _itk(moving, spacing), "pose": None}
    greedy.execute(
        "-threads 1 -i fixed moving -a -dof 12 -ia-identity -m NCC 2x2x2 -n 100x50x0 -o pose", **images
    )
    return greedy


def _moved_labels(greedy, labels, spacing, transforms):
    command = f"-threads 1 -rf fixed -ri NN -rm labels moved_labels -r {transforms}"
    greedy.execute(command, labels=_itk(labels, spacing), moved_labels=None)
    return _array(greedy["moved_labels"])


def greedy_brain(moving, fixed, labels, spacing):
    """The seconds for both stages, and the moved labels."""
    start = time.process_time()
    greedy = _affine_stage(moving, fixed, spacing)
    greedy.execute("-threads 1 -i fixed moving -it pose -m NCC 2x2x2 -n 100x50x10 -o warp", warp=None)
    return time.process_time() - start, _moved_labels(greedy, labels, spacing, "warp pose")


def dipy_brain(moving, fixed, labels, spacing):
    """SyN after greedy's affine stage, which is not timed."""
    from dipy.align.imwarp import SymmetricDiffeomorphicRegistration
    from dipy.align.metrics import CCMetric

    # greedy's matrix acts on RAS millimetres, and DIPY is given indices.
    to_ras = np.diag([-spacing, -spacing, spacing, 1.0])
    pose = np.linalg.inv(to_ras) @ _affine_stage(moving, fixed, spacing)["pose"] @ to_ras
    start = time.process_time()
    method = SymmetricDiffeomorphicRegistration(CCMetric(3), [100, 100, 25])
    mapping = method.optimize(fixed.astype(np.float32), moving.astype(np.float32), prealign=pose)
    return time.process_time() - start, mapping.transform(labels.astype(np.int32), interpolation="nearest")


def greedy_slice(moving, fixed):
    """The least seconds of three runs with SSD, and the warped image."""
    greedy, seconds = Greedy2D(), []
    for _ in range(3):
        start = time.process_time()
        command = "-threads 1 -i fixed moving -m SSD -n 100x50x10 -o warp"
        greedy.execute(command, fixed=_itk(fixed), moving=_itk(moving), warp=None)
        seconds.append(time.process_time() - start)
    greedy.execute("-threads 1 -rf fixed -rm moving warped -r warp", warped=None)
    return min(seconds), _array(greedy["warped"])
