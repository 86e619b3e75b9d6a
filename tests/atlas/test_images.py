import numpy as np
import pytest

import diffeo
from diffeo import DiffeoError, Grid, Image
from diffeo.tasks.atlas.methods import Joint
from diffeo.tasks.matching import Term, descend, matching


def squared_errors(atlas, params, images):
    return ((np.array(atlas.decode(params)) - images) ** 2).sum(axis=(1, 2))


def spread(images):
    return images.var(axis=0).sum()


def test_few_points_explain_the_population(atlas, blobs):
    assert len(atlas.space.control_points) < atlas.sparsity_curve[0, 1] / 3
    assert atlas.residuals.mean() < 0.02 * spread(blobs)
    assert atlas.descriptors.shape == (12, atlas.space.dim)


def test_the_template_is_as_sharp_as_the_subjects_and_within_their_range(atlas, blobs):
    def sharpness(image):
        return np.square(np.gradient(image)).sum()

    template = np.asarray(atlas.template)
    assert sharpness(template) > 0.95 * np.mean([sharpness(image) for image in blobs])
    assert sharpness(blobs.mean(axis=0)) < 0.9 * sharpness(template)
    assert -0.02 < template.min() < template.max() < 1.02


def test_stored_warps_belong_to_the_final_template(atlas, blobs):
    errors = [
        ((warp.apply(atlas.template).array - blob) ** 2).sum()
        for warp, blob in zip(atlas.warps, blobs, strict=True)
    ]
    np.testing.assert_allclose(errors, atlas.residuals, rtol=0.02)
    assert all(np.asarray(warp.jacobian_map()).min() > 0 for warp in atlas.warps)


def test_two_modes_recover_the_two_causes(atlas, population):
    heights = population(12)[1]
    design = np.column_stack([atlas.modes.scores[:, :2], np.ones(12)])
    assert np.linalg.lstsq(design, heights)[1].sum() < 0.02 * 12 * heights.var(axis=0).sum()
    assert atlas.modes.variances[:2].sum() > 0.95 * atlas.modes.variances.sum()


def test_new_subjects_are_encoded_alone_or_together(atlas, population):
    unseen = population(5, seed=1)[0]
    params = atlas.encode(unseen)
    assert squared_errors(atlas, params, unseen).mean() < 0.03 * spread(unseen)
    np.testing.assert_array_equal(atlas.encode(unseen[3]), params[3])


def test_samples_are_seeded_and_vary_like_the_population(atlas, blobs):
    samples = np.array(atlas.sample(200, rng=1))
    np.testing.assert_array_equal(samples, atlas.sample(200, rng=1))
    assert spread(samples) == pytest.approx(spread(blobs), rel=0.25)


def test_a_strange_subject_is_the_least_typical(atlas, blob):
    usual, strange = atlas.typicality([blob([(0, 0.01)]), blob([(0, 0.2), (np.pi / 2, -0.17)])])
    assert usual > 0.5
    assert strange == 1 / 13


def test_units_do_not_change_the_answer(atlas, blobs):
    # Powers of two scale exactly, so any difference would come from a default that ignores the units.
    scaled = diffeo.build_atlas([Image(256 * image, Grid(image.shape, spacing=0.25)) for image in blobs])
    np.testing.assert_allclose(4 * scaled.space.control_points, atlas.space.control_points, atol=0.05)
    np.testing.assert_allclose(4 * scaled.params, atlas.params, atol=0.05)


def test_threads_and_the_cache_do_not_change_a_bit(atlas, blobs, monkeypatch, assert_same_atlas):
    monkeypatch.setenv("DIFFEO_NUM_THREADS", "1")
    assert_same_atlas(diffeo.build_atlas(blobs), atlas)
    monkeypatch.setenv("DIFFEO_NUM_THREADS", "3")
    monkeypatch.setenv("DIFFEO_CACHE_MB", "0")
    assert_same_atlas(diffeo.build_atlas(blobs), atlas)


def test_an_atlas_survives_a_file(atlas, blobs, tmp_path, assert_same_atlas):
    diffeo.write(tmp_path / "atlas.diffeo", atlas)
    stored = diffeo.read(tmp_path / "atlas.diffeo")
    assert_same_atlas(stored, atlas)
    np.testing.assert_array_equal(stored.encode(blobs[:2]), atlas.encode(blobs[:2]))


def test_a_budget_is_met_and_the_refit_beats_the_papers_penalty(blobs):
    by_points = diffeo.build_atlas(blobs[:6], max_points=4)
    by_momenta = diffeo.build_atlas(blobs[:6], max_points=4, penalty="momenta")
    assert len(by_points.space.control_points) == 4
    assert len(by_momenta.space.control_points) <= 4
    assert by_points.residuals.mean() < 0.5 * by_momenta.residuals.mean()
    assert not by_momenta.params.any(axis=2).all()


def test_the_papers_three_shapes_need_a_third_of_their_points(blob):
    shapes = [blob(bumps, 128) for bumps in ([(0, 0.1)], [(2.1, 0.1)], [(4.2, 0.1)])]
    lattice = diffeo.LDDMM(Grid((5, 5), spacing=25, origin=13.5).points(), 25.0, amplitude=1.0)
    settings = {"space": lattice, "template_width": 5.0, "noise_variance": 0.005}
    dense = diffeo.build_atlas(shapes, sparsity=0, **settings)
    sparse = diffeo.build_atlas(shapes, max_points=8, **settings)
    assert dense.space.shape == (25, 2)
    assert sparse.residuals.mean() - dense.residuals.mean() < 0.01 * spread(np.array(shapes))
    assert sparse.residuals.mean() < 0.02 * spread(np.array(shapes))


def test_a_gaussian_template_is_a_sum_of_its_kernels(blobs):
    template = np.asarray(
        diffeo.build_atlas(blobs[:3], sparsity=0, template_width=2.3, iterations=5).template
    )
    along = np.exp(-(np.subtract.outer(np.arange(24), 11.5 + 2.3 * np.arange(-5, 6)) ** 2) / 2.3**2)
    basis = np.column_stack([np.kron(along, along), np.ones(24 * 24)])
    np.testing.assert_allclose(
        basis @ np.linalg.lstsq(basis, template.ravel())[0], template.ravel(), atol=1e-4
    )


def test_a_change_that_only_a_subject_outside_the_pilot_group_has_is_fitted(monkeypatch, rng):
    monkeypatch.setattr(
        "diffeo.tasks.atlas.levels.Levels.pilot", lambda self: np.arange(0, len(self.subjects), 2)
    )
    rows, columns = np.indices((40, 40))

    def disc(centre, radius):
        return 1 / (1 + np.exp(np.hypot(rows - centre, columns - centre) - radius))

    images = np.array([disc(11, rng.uniform(4, 7)) + disc(29, 8 if k == 3 else 5) for k in range(8)])
    found = diffeo.build_atlas(images)
    assert found.residuals[3] < 0.02 * np.square(images[3] - images.mean(axis=0)).sum()


def test_a_subject_that_went_astray_is_fitted_afresh(blobs, monkeypatch):
    fit = Joint.fit

    def misleading(self, study, model, stage, iterations):
        found = fit(self, study, model, stage, iterations)
        if stage == "Fitting":
            found.params[2] *= -1
            found.losses[2] = squared_errors_of(found, blobs)[2]
        return found

    def squared_errors_of(model, images):
        return np.square(model.space.exp(model.params).apply(model.template.array) - images).sum(axis=(1, 2))

    monkeypatch.setattr(Joint, "fit", misleading)
    assert diffeo.build_atlas(blobs, sparsity=0).residuals[2] < 0.01 * spread(blobs)


def test_a_template_in_other_units_is_rescaled(blobs):
    same, other = (diffeo.build_atlas(255 * blobs[:4], template=k * blobs[0], sparsity=0) for k in (255, 1))
    assert other.residuals.mean() < 1.5 * same.residuals.mean()


def test_subjects_may_differ_in_size_sampling_and_units(population):
    subjects = []
    for number, (size, gain) in enumerate([(24, 1), (36, 255), (30, 1), (24, 65535)]):
        values = gain * population(4, size=size)[0][number]
        subjects.append(Image(values, Grid(values.shape, spacing=1 / size, origin=0.5 / size)))
    atlas = diffeo.build_atlas(subjects, sparsity=0)
    for warp, subject in zip(atlas.warps, subjects, strict=True):
        rebuilt = warp.apply(atlas.template)
        assert rebuilt.grid == subject.grid
        assert np.corrcoef(rebuilt.array.ravel(), subject.array.ravel())[0, 1] > 0.998


def test_missing_and_masked_pixels_are_left_out(blobs):
    spoilt, holed, mask = blobs[:4].copy(), blobs[:4].copy(), np.ones((4, 24, 24), bool)
    spoilt[1, 10:14, 10:14], holed[1, 10:14, 10:14], mask[1, 10:14, 10:14] = 0, np.nan, False
    with_nan = diffeo.build_atlas(holed, sparsity=0)
    masked = diffeo.build_atlas(spoilt, sparsity=0, mask=list(mask))
    assert with_nan.ignored.tolist() == [0, 16, 0, 0]
    assert with_nan.template.array[10:14, 10:14].min() > 0.95
    np.testing.assert_array_equal(masked.params, with_nan.params)


@pytest.mark.parametrize(("space", "loss"), [("cpab", "auto"), ("lddmm", "robust")])
def test_other_spaces_and_losses(blobs, space, loss):
    atlas = diffeo.build_atlas(blobs[:6], space=space, loss=loss, sparsity=0)
    assert squared_errors(atlas, atlas.params, blobs[:6]).mean() < 0.04 * spread(blobs[:6])


def test_grey_and_colour_pictures_mix(blobs):
    grey = (255 * blobs[:3]).astype(np.uint8)
    opaque = np.full_like(grey[0], 255)
    pictures = [grey[0], np.dstack([grey[1]] * 3), np.dstack([*[grey[2]] * 3, opaque])]
    atlas = diffeo.build_atlas([Image.picture(picture) for picture in pictures], sparsity=0)
    assert atlas.template.array.shape == (24, 24, 3)
    assert squared_errors(atlas, atlas.params, grey[..., None]).mean() < 0.03 * spread(grey)


def test_identical_subjects_give_identity_warps(blobs):
    atlas = diffeo.build_atlas([blobs[0], blobs[0]])
    np.testing.assert_allclose(atlas.template, blobs[0], atol=0.02)
    np.testing.assert_allclose(atlas.warps[0]([[12.0, 18.0]]), [[12, 18]], atol=0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scale": -3}, "scale must be positive"),
        ({"sparsity": -1}, "sparsity must be"),
        ({"sparsity": 1e12}, "leaves no control points"),
        ({"sparsity": 5, "max_points": 3}, "either sparsity"),
        ({"penalty": "l1"}, "points, momenta"),
        ({"space": "cpab", "max_points": 3}, "CPAB has none"),
        ({"space": diffeo.LDDMM(np.zeros((1, 3)), 1.0)}, "3-dimensional"),
        ({"template": np.ones((9, 9))}, "template"),
        ({"mask": np.zeros((24, 24))}, "mask covers none"),
        ({"client": "tcp"}, "Client"),
    ],
)
def test_bad_options_are_named(blobs, options, message):
    with pytest.raises(DiffeoError, match=message):
        diffeo.build_atlas(blobs[:3], iterations=3, **options)


def test_too_few_subjects_are_refused(blobs):
    with pytest.raises(DiffeoError, match="at least 2"):
        diffeo.build_atlas(blobs[:1])
    with pytest.raises(DiffeoError, match="no subjects"):
        diffeo.build_atlas([])


def test_every_bad_file_is_listed_at_once(blob_files, rng, tmp_path):
    np.save(tmp_path / "flat.npy", np.ones((24, 24)))
    np.save(tmp_path / "void.npy", np.full((24, 24), np.nan))
    np.save(tmp_path / "volume.npy", rng.random((8, 8, 8)))
    (tmp_path / "cut.npy").write_bytes(blob_files[0].read_bytes()[:300])
    with pytest.raises(DiffeoError) as raised:
        diffeo.build_atlas([*blob_files, *sorted(tmp_path.iterdir())])
    lines = str(raised.value).splitlines()
    assert "4 of 11" in lines[0]
    for name, cause in [("cut", ""), ("flat", "constant"), ("void", "NaN"), ("volume", "3D")]:
        assert any(f"{name}.npy" in line and cause in line for line in lines)


def test_a_descent_that_starts_past_the_step_limit_recovers(atlas, blobs):
    match = matching(atlas.template, [Image(blob) for blob in blobs[:2]], atlas.loss)
    start = atlas.params[:2] * np.float32([1, 1e4])[:, None, None]
    options = {"iterations": 5, "tolerance": 0, "first_step": 0.1}
    values = descend(atlas.space, start, [Term(match, 1.0)], **options)[2].values
    assert np.isfinite(values).all()


def test_a_wild_cpab_trial_is_refused_before_it_takes_memory(rng):
    space = diffeo.CPAB(cells=(8, 8))
    wild = 100 * rng.normal(size=(1, space.dim))
    with pytest.raises(DiffeoError, match="while it is being fitted"):
        space.draft().steps(wild)
