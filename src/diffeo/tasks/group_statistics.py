"""Statistics of a difference between groups, under shuffles that hold for unequal sizes and spreads.

`scores` are centred. `labels` are the subjects' group numbers, and each row of `shuffles` reorders them.
"""

from collections.abc import Iterator

import numpy as np

_MOST_PAIRED = 256  # Subjects. Among more, pairs are too many to visit in every shuffle.
_LEADING_MODES = 16
_BORROWED = 0.25  # The weight, in a group's spread at one point, of its share of the spread everywhere.
_BLOCK_POINTS, _BLOCK_VALUES = 256, 2**17  # What stays in the processor's cache.
_FEWEST_SHUFFLES = 64  # At once.
LARGEST_RATIO = 1e3  # That single precision can rank.


def overall_ratio(scores: np.ndarray, labels: np.ndarray) -> float:
    """The variance between groups, over what their own variances explain (Brown and Forsythe, 1974)."""
    sizes = np.bincount(labels)
    means, variances = moments(scores, labels)
    return float(sizes @ (means**2).sum(axis=1) / ((1 - sizes / len(labels)) @ variances.sum(axis=1)))


def moments(values: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each group's mean and variance."""
    sizes = np.bincount(labels)[:, None]
    members = (labels == np.arange(len(sizes))[:, None]).astype(float)
    means = members @ values / sizes
    return means, members @ (values - means[labels]) ** 2 / (sizes - 1)


def overall_excesses(scores: np.ndarray, shuffles: np.ndarray) -> np.ndarray:
    """For each shuffle, that ratio's numerator less its denominator, over the difference's standard error.

    Both are sums over pairs of distinct subjects (Chen and Qin, 2010). Its distribution depends little on
    the groups' covariances, and so shuffles, which mix those, imitate it (Chung and Romano, 2013).
    """
    count, sizes = len(scores), np.bincount(shuffles[0])
    within = (1 - sizes / count) / (sizes - 1)  # The weight of a pair in one group.
    weights = np.where(np.eye(len(sizes), dtype=bool), within, -1 / count)
    lengths, factor = (scores**2).sum(axis=1), _factor_of_squared_products(scores)
    own = (factor**2).sum(axis=1)
    found = []
    for members in _memberships(shuffles, len(sizes), count, np.float64):
        sums, partners = members @ scores, members @ factor
        excess = (within + 1 / count) @ np.einsum("gsk,gsk->gs", sums, sums) - within @ (members @ lengths)
        pairs = partners.transpose(1, 0, 2) @ partners.transpose(1, 2, 0)
        variance = np.tensordot(pairs, weights**2) - within**2 @ (members @ own)
        found.append(excess / np.sqrt(variance.clip(1e-12 * lengths.mean() ** 2)))
    return np.concatenate(found)


def _factor_of_squared_products(scores: np.ndarray) -> np.ndarray:
    """Rows whose products are the squares of those of the subjects' scores."""
    count, lengths = len(scores), (scores**2).sum(axis=1)
    if count <= _MOST_PAIRED:
        # Centring lowered all products, which matters in many dimensions (Székely and Rizzo, 2014).
        lowered = (lengths - lengths.sum() / (2 * count - 2)) / (count - 2)
        values, axes = np.linalg.eigh((scores @ scores.T + lowered + lowered[:, None]) ** 2)
        return axes * np.sqrt(
            values - values[0]
        )  # That shift changes only each subject's product with itself.
    leading, rest = np.split(scores, [_LEADING_MODES], axis=1)
    first, second = np.triu_indices(leading.shape[1])
    variances = (rest**2).mean(axis=0)
    on_average = (rest**2).sum(axis=1) * np.linalg.norm(variances) / (variances.sum() or 1)
    products = leading[:, first] * leading[:, second] * np.where(first == second, 1, np.sqrt(2))
    return np.column_stack([products, on_average])


def local_ratios(
    scores: np.ndarray, fields: np.ndarray, labels: np.ndarray, shuffles: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`overall_ratio` at each point of `(modes, ndim, points)` fields, and each shuffle's largest.

    A ratio's far tail depends on which group is the wide one. So what is shuffled is each subject's velocity
    in units of its group's spread at that point, and it takes on the spread of the group in which it lands.
    """
    sizes = np.bincount(labels)[:, None]
    shares, overall = 1 - sizes / len(labels), moments(scores, labels)[1].sum(axis=1, keepdims=True)
    # Far from every control point the velocities are rounding noise.
    floor = 1e-6 * np.einsum("k,kdp,kdp->p", (scores**2).mean(axis=0), fields, fields).max()
    ratios, largest = [], np.zeros(len(shuffles))
    for block in np.array_split(fields, -(-fields.shape[2] // _BLOCK_POINTS), axis=2):
        velocities = scores @ block.reshape(len(block), -1)
        means, variances = (each.reshape(-1, *block.shape[1:]) for each in moments(velocities, labels))
        between, variances = sizes * (means**2).sum(axis=1), variances.sum(axis=1)
        ratios.append(between.sum(axis=0) / ((shares * variances).sum(axis=0) + floor))

        spreads = variances + _BORROWED * overall * (variances / overall).mean(axis=0) + floor
        spreads /= (unit := spreads.max(axis=0))
        # The means are scaled so that the labels as they stand give the same ratio.
        scaling = np.sqrt(between.sum(axis=0) / (spreads * between).sum(axis=0).clip(1e-300))
        residuals = velocities.reshape(-1, *block.shape[1:]) - means[labels]
        evened = (residuals / np.sqrt(spreads)[labels, None] + (scaling * means)[labels]) / np.sqrt(unit)
        largest = np.maximum(largest, _largest_ratios(evened, spreads, floor / unit, shuffles))
    return np.concatenate(ratios), largest


def _largest_ratios(
    evened: np.ndarray, spreads: np.ndarray, floor: np.ndarray, shuffles: np.ndarray
) -> np.ndarray:
    """`evened` is `(subjects, ndim, points)`, and `spreads` is `(groups, points)`."""
    count, sizes = len(evened), np.bincount(shuffles[0])[:, None]
    velocities, squares = evened.reshape(count, -1).astype(np.float32), (evened**2).sum(axis=1)
    # The last group is what the others leave: of the squares' total, and of the velocities', which is zero.
    within = (1 - sizes / count) * spreads / (sizes - 1)
    of_members = ((within[:-1] - within[-1])[:, None] * squares).astype(np.float32)
    of_members += (floor + within[-1] * squares.sum(axis=0)) / (count - sizes[-1])
    of_sums = (np.stack([spreads, within]) / sizes).astype(np.float32)
    if mirrored := len(sizes) == 2:
        of_sums = of_sums.sum(axis=1, keepdims=True)
    least = []
    for members in _memberships(shuffles, len(sizes) - 1, max(evened[0].size, count), np.float32):
        sums = (members @ velocities).reshape(*members.shape[:2], *evened.shape[1:])
        if not mirrored:
            sums = np.concatenate([sums, sums.sum(axis=0, keepdims=True)])
        between, of_means = np.einsum("gsp,tgp->tsp", np.einsum("gsdp,gsdp->gsp", sums, sums), of_sums)
        explained = members.swapaxes(0, 1).reshape(len(between), -1) @ of_members.reshape(-1, len(floor))
        with np.errstate(divide="ignore", over="ignore"):
            least.append(((explained - of_means) / between).min(axis=1))
    return 1 / np.concatenate(least).clip(1 / LARGEST_RATIO)


def _memberships(shuffles: np.ndarray, groups: int, width: int, dtype: type) -> Iterator[np.ndarray]:
    """`(groups, some shuffles, subjects)` zeros and ones. Each row is to give `width` values."""
    chunk = max(_FEWEST_SHUFFLES, _BLOCK_VALUES // (groups * width))
    numbers = np.arange(groups, dtype=shuffles.dtype)[:, None, None]
    for first in range(0, len(shuffles), chunk):
        yield (shuffles[first : first + chunk] == numbers).astype(dtype)
