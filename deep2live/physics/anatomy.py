"""Seeded drawings of beads, spiny dendrites, vessels, somata, cortex and organelles."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.random import Generator

from deep2live.arrays import Array
from deep2live.errors import InputError
from deep2live.physics.specimens import Point, Spheres

# Densities below are per block of this size, which is about one field of view.
_FIELD_UM2 = 85.0**2
_SECTION_UM = 4.0
_GLOW_RADIUS_UM = 25.0
_RESPONSE_GAIN = 2.0  # of the transient that a stimulus evokes, which peaks at 1.5 dF/F


def draw(kind: str, size_um: Point, rng: Generator, crowding: float = 1.0) -> Spheres:
    """Fill a box (z, y, x) that is centred on the origin."""
    if kind not in KINDS:
        raise InputError(f"There is no specimen called {kind!r}. Choose from {', '.join(KINDS)}.")
    box = np.array(size_um, float)
    amount = crowding * box[1] * box[2] / _FIELD_UM2
    return Spheres(np.concatenate(KINDS[kind](box, amount, rng)))


def _count(rng: Generator, per_field: float, amount: float, box: Array, thickness_um: float) -> int:
    layers = max(box[0] / max(thickness_um, _SECTION_UM), 1)
    return max(int(rng.poisson(per_field * amount * layers)), 1)


def _scatter(rng: Generator, box: Array, count: int) -> Array:
    return np.asarray(rng.uniform(-0.5, 0.5, (count, 3)) * box)


def _spheres(
    centres: Array, radius_um: Array | float, density: Array | float, cell: Array | int = -1
) -> Array:
    return np.column_stack(
        [centres, *np.broadcast_arrays(centres[:, 0], radius_um, density, cell)[1:]]
    )


def _wander(rng: Generator, count: int, smooth_over: float) -> Array:
    """Smooth noise of about unit deviation along a path."""
    knots = rng.standard_normal(int(count / max(smooth_over, 1)) + 2)
    return np.asarray(
        np.interp(np.linspace(0, len(knots) - 1, count), np.arange(len(knots)), knots)
    )


def _tube(
    rng: Generator,
    start: Array,
    length_um: float,
    radius_um: float,
    density: float,
    *,
    bend_um: float,
    roughness: float,
    centred: bool = False,
) -> Array:
    """A chain that turns by about a radian in `bend_um`, and lies near the focal plane."""
    step_um = 0.1 + radius_um / 4
    count = max(int(length_um / step_um), 2)
    turning = _wander(rng, count, bend_um / 3 / step_um) * 1.7 * step_um / bend_um
    heading = rng.uniform(0, 2 * np.pi) + turning.cumsum()
    slope = 0.06 * _wander(rng, count, 15 / step_um)
    path = step_um * np.column_stack([slope, np.sin(heading), np.cos(heading)]).cumsum(axis=0)
    path += start - path[count // 2 if centred else 0]
    swelling, glow = (
        roughness * _wander(rng, count, scale * (radius_um + 0.3) / step_um) for scale in (3, 5)
    )
    taper = np.linspace(1, rng.uniform(0.6, 1), count)
    return _spheres(path, radius_um * taper * np.exp(swelling / 2), density * np.exp(glow))


def _branches(
    rng: Generator, parent: Array, count: int, length_um: float, bend_um: float, roughness: float
) -> list[Array]:
    return [
        _tube(
            rng,
            root[:3],
            length_um * rng.uniform(0.2, 1),
            root[3] * rng.uniform(0.4, 0.95),
            root[4] * rng.uniform(0.3, 1),
            bend_um=bend_um,
            roughness=roughness,
        )
        for root in parent[rng.integers(len(parent), size=count)]
    ]


def _beads(box: Array, amount: float, rng: Generator) -> list[Array]:
    count = _count(rng, 40, amount, box, _SECTION_UM)
    small = rng.random(count) < rng.uniform(0.2, 0.9)
    radius_um = np.where(small, 0.5, 2.0 * rng.uniform(0.5, 1, count)) * rng.uniform(
        0.8, 1.2, count
    )
    density = np.where(small, 1.0, rng.uniform(0.15, 0.5)) * rng.uniform(0.6, 1, count)
    return [_spheres(_scatter(rng, box, count), radius_um, density)]


def _spines(rng: Generator, shaft: Array, per_um: float, brightest: float = 1) -> Array:
    length_um = np.linalg.norm(np.diff(shaft[:, :3], axis=0), axis=1).sum()
    at = rng.integers(len(shaft) - 1, size=rng.poisson(per_um * length_um))
    roots, along = shaft[at], shaft[at + 1, :3] - shaft[at, :3]
    along /= np.linalg.norm(along, axis=1, keepdims=True)
    outward = np.cross(along, rng.standard_normal((len(at), 3)) * (1, 0.5, 0.5)) + 0.3 * along
    outward /= np.linalg.norm(outward, axis=1, keepdims=True)
    reach = outward * (roots[:, 3] + rng.uniform(0.3, 1.8, len(at)))[:, None]
    head_density = roots[:, 4] * rng.uniform(0.2, brightest, len(at))
    heads = _spheres(roots[:, :3] + reach, rng.uniform(0.2, 0.6, len(at)), head_density)
    necks = [
        _spheres(roots[:, :3] + part * reach, 0.14, 0.4 * head_density)
        for part in np.linspace(0.2, 0.9, 8)
    ]
    return np.concatenate([heads, *necks])


def _dendrites(box: Array, amount: float, rng: Generator) -> list[Array]:
    shafts, axons = [], []
    roughness = rng.uniform(0.1, 0.4)
    for start in _scatter(rng, box, _count(rng, 2, amount, box, _SECTION_UM)):
        length_um, radius_um, density = rng.uniform((50, 0.35, 0.4), (160, 1.3, 1))
        trunk = _tube(
            rng, start, length_um, radius_um, density, bend_um=70, roughness=roughness, centred=True
        )
        shafts += [trunk, *_branches(rng, trunk, rng.poisson(2), 60, 50, roughness)]
    for start in _scatter(rng, box, _count(rng, 4, amount, box, _SECTION_UM)):
        length_um, radius_um, density = rng.uniform((5, 0.15, 0.02), (80, 0.45, 0.2))
        axons.append(
            _tube(
                rng, start, length_um, radius_um, density, bend_um=30, roughness=0.6, centred=True
            )
        )
    spines_per_um = rng.uniform(0.1, 0.9)
    return shafts + axons + [_spines(rng, shaft, spines_per_um) for shaft in shafts]


def _twigs(box: Array, amount: float, rng: Generator) -> list[Array]:
    """Thin, lumpy, crooked branches, whose spines can outshine them."""
    shafts = []
    roughness, bend_um, spines_per_um, brightest = rng.uniform((0.15, 8, 0.3, 1), (0.4, 40, 1.3, 2))
    for start in _scatter(rng, box, _count(rng, 6, amount, box, _SECTION_UM)):
        sizes = rng.uniform((40, 0.25, 0.5), (100, 0.75, 1))  # length, radius and density
        trunk = _tube(rng, start, *sizes, bend_um=bend_um, roughness=roughness, centred=True)
        shafts += [trunk, *_branches(rng, trunk, rng.poisson(1.5), 40, bend_um, roughness)]
    return shafts + [_spines(rng, shaft, spines_per_um, brightest) for shaft in shafts]


def _vessels(box: Array, amount: float, rng: Generator) -> list[Array]:
    tubes = []
    roughness, bend_um = rng.uniform((0, 20), (0.15, 60))
    for start in _scatter(rng, box, _count(rng, 3, amount, box, 7)):
        sizes = rng.uniform((40, 1.2, 0.35), (150, 5, 1))  # length, radius and density
        trunk = _tube(rng, start, *sizes, bend_um=bend_um, roughness=roughness, centred=True)
        tubes += [trunk, *_branches(rng, trunk, rng.poisson(1.5), 60, bend_um, roughness)]
    return tubes


def _somata(box: Array, amount: float, rng: Generator, per_field: float = 10) -> list[Array]:
    wanted = _count(rng, per_field, amount, box, 9)
    centres = np.empty((0, 3))
    for candidate in _scatter(rng, box, 4 * wanted):
        if len(centres) < wanted and (np.linalg.norm(centres - candidate, axis=1) > 12).all():
            centres = np.vstack([centres, candidate])
    cells = np.arange(len(centres))
    radius_um, density = rng.uniform((4, 0.4), (6, 1), (len(cells), 2)).T
    processes = []
    for cell in cells.repeat(2):
        length_um, width_um = rng.uniform((10, 0.3), (35, 0.7))
        tube = _tube(
            rng, centres[cell], length_um, width_um, 0.4 * density[cell], bend_um=30, roughness=0.2
        )
        tube[:, 5] = cell
        processes.append(tube)
    nuclei = centres + rng.normal(0, 0.5, centres.shape)
    return [
        *processes,
        _spheres(centres, radius_um, density, cells),
        _spheres(nuclei, 0.55 * radius_um, -rng.uniform(0.2, 0.8, len(cells)), cells),
    ]


def _cortex(box: Array, amount: float, rng: Generator) -> list[Array]:
    """Crowded somata in neuropil: an even glow, grainy with bits of the same cells' processes."""
    somata = _somata(box, amount, rng, per_field=16)
    glow = rng.uniform(0.1, 0.3)
    # Overlapping spheres on a grid fill the box. They are larger than any soma.
    axes = [np.arange(-side / 2, side / 2 + _GLOW_RADIUS_UM, _GLOW_RADIUS_UM) for side in box]
    grid = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 3)
    count = _count(rng, 1500, amount, box, _SECTION_UM)
    grains = _spheres(
        _scatter(rng, box, count),
        rng.uniform(0.3, 1, count),
        glow * rng.uniform(1.2, 2.6, count),
        rng.integers(len(somata[-1]), size=count),
    )
    return [_spheres(grid, _GLOW_RADIUS_UM, glow), grains, *somata]


def _organelles(box: Array, amount: float, rng: Generator) -> list[Array]:
    """Tangled tubules that crowd around an empty nucleus."""
    parts = []
    for centre in _scatter(rng, box * (1, 0.7, 0.7), _count(rng, 1.2, amount, box, 10)):
        spread_um, radius_um, bend_um = rng.uniform((7, 0.2, 1.5), (18, 0.6, 8))
        offsets = rng.normal(0, spread_um, (int(rng.uniform(0.3, 1.5) * spread_um**2), 3))
        for offset in offsets * (0.04, *rng.uniform(0.5, 1.2, 2)):
            length_um, density = rng.uniform((1, 0.3), (12, 1))
            density *= 0.3 + np.exp(-(offset @ offset) / (3 * spread_um**2))
            parts.append(
                _tube(
                    rng,
                    centre + offset,
                    length_um,
                    radius_um,
                    density,
                    bend_um=bend_um,
                    roughness=0.25,
                )
            )
        parts.append(_spheres(centre[None], rng.uniform(5, 10), -rng.uniform(0.6, 1)))
    return parts


KINDS: dict[str, Callable[[Array, float, Generator], list[Array]]] = {
    "beads": _beads,
    "dendrites": _dendrites,
    "twigs": _twigs,
    "vessels": _vessels,
    "somata": _somata,
    "organelles": _organelles,
    "cortex": _cortex,
}


def calcium_gain(cell_count: int, time_s: float, seed: int = 0) -> Array:
    """Each cell's brightness over its resting level. Every third cell is silent."""
    window_s = 10.0
    gain = np.ones(cell_count)
    # Spikes are drawn per window of time, so any moment can be computed without its past.
    for window in (int(time_s // window_s) - 1, int(time_s // window_s)):
        rng = np.random.default_rng([seed, window + 1])
        age_s = np.maximum(time_s - window_s * (window + rng.random((cell_count, 2))), 0)
        gain += (_transient(age_s) * rng.uniform(0.8, 2.5, age_s.shape)).sum(axis=1)
    gain[2::3] = 1
    return gain


def evoked_gain(cell_count: int, stimulus_ages_s: Sequence[float]) -> Array:
    """What stimuli that began so long ago add to `calcium_gain`. Cells 0, 3, 6... respond."""
    gain = np.zeros(cell_count)
    gain[::3] = _RESPONSE_GAIN * _transient(np.array(stimulus_ages_s)).sum()
    return gain


def _transient(age_s: Array) -> Array:
    rise_s, decay_s = 0.1, 1.2
    return np.asarray(-np.expm1(-age_s / rise_s) * np.exp(-age_s / decay_s))
