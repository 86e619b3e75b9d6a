"""Deformetrica 4.3 at its defaults, through its Python interface. Times leave out reading and set-up."""

import sys
import time
import types
from pathlib import Path

import nibabel
import numpy as np
import pykeops.torch
import scipy.optimize
import torch
import vtk
from vtk.util import numpy_support


def _patched_deformetrica():
    """Deformetrica dates from 2020, and needs four changes in its libraries undone."""
    minimize, reduction = scipy.optimize.minimize, pykeops.torch.Genred

    def minimize_with_byte_message(*args, **options):
        result = minimize(*args, **options)
        result.message = result.message.encode()
        return result

    sys.modules["deformetrica.gui"] = types.ModuleType("deformetrica.gui")
    nibabel.dataobj_images.DataobjImage.get_data = lambda image: np.asanyarray(image.dataobj)
    scipy.optimize.minimize = minimize_with_byte_message
    pykeops.torch.Genred = lambda *args, cuda_type=None, **options: reduction(*args, **options)
    import deformetrica

    # Its reader takes .npy, which keeps the images exact, but its list of extensions leaves that out.
    deformetrica.io.dataset_functions.split_filename = lambda name: (name[:-4], name[-4:])
    return deformetrica


deformetrica = _patched_deformetrica()


def _timed(function):
    torch.set_num_threads(1)
    wall, processor = time.perf_counter(), time.process_time()
    result = function()
    return {"seconds": time.perf_counter() - wall, "cpu_seconds": time.process_time() - processor}, result


def _image_file(name, image):
    np.save(f"{name}.npy", np.asarray(image, np.float32))
    return str(Path(f"{name}.npy").resolve())


def _surface_file(name, points, cells):
    surface, vertices, triangles = vtk.vtkPolyData(), vtk.vtkPoints(), vtk.vtkCellArray()
    vertices.SetData(numpy_support.numpy_to_vtk(np.asarray(points, np.float32), deep=True))
    for cell in np.asarray(cells).tolist():
        triangles.InsertNextCell(3, cell)
    surface.SetPoints(vertices)
    surface.SetPolys(triangles)
    writer = vtk.vtkPolyDataWriter()
    writer.SetFileName(f"{name}.vtk")
    writer.SetFileVersion(42)
    writer.SetInputData(surface)
    writer.Write()
    return str(Path(f"{name}.vtk").resolve())


def _model(template, subject_files, width, kernel, iterations=100, **model_options):
    """A deterministic atlas, its data and its optimiser, ready to run."""
    templates = {"object": template}
    subjects = {
        "dataset_filenames": [[{"object": file}] for file in subject_files],
        "subject_ids": [str(k) for k in range(len(subject_files))],
    }
    templates, model_options, estimator_options = deformetrica.Deformetrica(
        "out", "ERROR"
    ).further_initialization(
        "DeterministicAtlas",
        templates,
        {"deformation_kernel_width": width, "deformation_kernel_type": kernel, **model_options},
        subjects,
        {"optimization_method_type": "ScipyLBFGS", "max_iterations": iterations, "save_every_n_iters": 10**6},
    )
    dataset = deformetrica.io.dataset_functions.create_dataset(
        templates, dimension=model_options["dimension"], **subjects
    )
    model = deformetrica.models.DeterministicAtlas(templates, len(subject_files), **model_options)
    estimator = deformetrica.estimators.ScipyOptimize(model, dataset, output_dir="out", **estimator_options)
    return model, dataset, estimator


def _evaluate(model, dataset):
    return model.compute_log_likelihood(dataset, {}, {}, with_grad=True)


def _reconstructions(model, key):
    data, points, control_points, momenta = model._fixed_effects_to_torch_tensors(False)
    model.exponential.set_initial_template_points(points)
    model.exponential.set_initial_control_points(control_points)
    for row in momenta:
        model.exponential.set_initial_momenta(row)
        model.exponential.update()
        yield model.template.get_deformed_data(model.exponential.get_template_points(), data)[key].numpy()


def _image_template(image, noise_std):
    return {
        "deformable_object_type": "Image",
        "noise_std": noise_std,
        "filename": _image_file("template", image),
    }


def atlas(images, width, noise_std, iterations, kernel="torch"):
    """An atlas of small images, started from their mean. At this size "torch" is the faster kernel."""
    files = [_image_file(f"subject{k}", image) for k, image in enumerate(images)]
    model, _, estimator = _model(
        _image_template(np.mean(images, 0), noise_std), files, width, kernel, iterations
    )
    times, _ = _timed(estimator.update)
    errors = np.array(list(_reconstructions(model, "image_intensities"))) - images
    return times | {"mse": float(np.mean(errors**2)), "control_points": len(model.get_control_points())}


def surface_atlas(
    points, cells, varifold_width, width, iterations, noise_std=1.0, template=0, kernel="keops"
):
    """An atlas of triangle meshes, started from subject number `template`, whose cells the results share."""
    files = [_surface_file(f"subject{k}", *mesh) for k, mesh in enumerate(zip(points, cells, strict=True))]
    specification = {
        "deformable_object_type": "SurfaceMesh",
        "attachment_type": "varifold",
        "kernel_type": kernel,
        "kernel_width": varifold_width,
        "noise_std": noise_std,
        "filename": files[template],
    }
    model, dataset, estimator = _model(specification, files, width, kernel, iterations)
    _evaluate(model, dataset)  # KeOps compiles on first use.
    times, _ = _timed(estimator.update)
    return times | {"reconstructions": list(_reconstructions(model, "landmark_points"))}


def image_objective(moving, fixed, control_points, momenta, width):
    """One objective and gradient for a pair of images."""

    def prepared(images, kept):
        template, subject = _image_template(images[0], 0.1), _image_file("fixed", images[1])
        model, dataset, _ = _model(template, [subject], width, "keops", freeze_template=True)
        model.set_control_points(control_points[kept])
        model.set_momenta(momenta[None, kept])
        return model, dataset

    corner = (slice(12),) * moving.ndim
    _evaluate(*prepared((moving[corner], fixed[corner]), slice(4)))  # KeOps compiles on first use.
    model, dataset = prepared((moving, fixed), slice(None))
    times, _ = _timed(lambda: _evaluate(model, dataset))
    return times


def shooting(points, momenta, goal, width, kernels=("keops",)):
    """Landmarks shot from themselves and the gradient of their distance to `goal`, by the best kernel."""

    def evaluate(kernel, kept):
        start, end = (torch.tensor(array[kept], dtype=torch.float32) for array in (points, goal))
        initial = torch.tensor(momenta[kept], dtype=torch.float32, requires_grad=True)
        exponential = deformetrica.deformations.Exponential(
            kernel=deformetrica.kernels.factory(kernel, kernel_width=width),
            number_of_time_points=deformetrica.default.number_of_time_points,
            initial_control_points=start,
            initial_momenta=initial,
        )
        exponential.shoot()
        ((exponential.control_points_t[-1] - end) ** 2).sum().backward()
        return exponential.control_points_t[-1].detach().numpy()

    runs = []
    for kernel in kernels:
        evaluate(kernel, slice(10))
        times, moved = _timed(lambda kernel=kernel: evaluate(kernel, slice(None)))
        runs.append(times | {"moved": moved, "kernel": kernel})
    return min(runs, key=lambda run: run["seconds"])
