"""Random animals for training: motion, other planes, activity, flow and bleaching."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from deep2live.arrays import Array, Floats, blur
from deep2live.physics.fields import smooth_field
from deep2live.physics.life import Life
from deep2live.physics.living import Layer, LivingSpecimen, Sections
from deep2live.physics.specimens import View
from deep2live.simulation.variety import glow, log_uniform

_HAZY_SHARE = 0.65
_MOVING_SHARE = 0.55


def random_living(
    volume: Floats, strangers: Sequence[Floats], view: View, stated: Life | None, rng: Generator
) -> LivingSpecimen:
    """Bring a volume to life. Its other planes are made of `strangers`, which are other volumes."""
    life = stated or _random_life(view.pixel_um, rng)
    others = _other_planes(volume, strangers, view.pixel_um, rng) if life.other_planes_um else []
    neighbours = _neighbours(volume, rng) if life.axial_motion_um else None
    cells = _cells(volume) if life.firing else None
    sections = Sections(
        volume, others, neighbours, cells, 0 if cells is None else int(cells.max()) + 1
    )
    return LivingSpecimen(sections, view.shape, view.pixel_um, life, int(rng.integers(2**31)))


def _random_life(pixel_um: float, rng: Generator) -> Life:
    def sometimes(share: float, value: float) -> float:
        return value if rng.random() < share else 0.0

    motion_um = sometimes(_MOVING_SHARE, pixel_um * float(np.clip(rng.gamma(3, 1.1), 0.3, 8)))
    pace = log_uniform(rng, 0.3, 1.5)  # a quicker camera sees a slower animal
    return Life(
        motion_um=motion_um,
        axial_motion_um=sometimes(0.3, min(motion_um, 1) * rng.uniform(0.05, 0.5)),
        strain=sometimes(0.4, rng.uniform(0, 0.1)),
        breaths_per_s=pace * rng.uniform(1.8, 3.2),
        beats_per_s=pace * rng.uniform(7, 11),
        twitches_per_s=rng.uniform(0, 1.5),
        other_planes_um=sometimes(_HAZY_SHARE, 20),
        flicker=rng.uniform(0, 0.03),
        bleaching_s=sometimes(0.05, log_uniform(rng, 3, 60)),
        firing=rng.random() < 0.12,
        flow_um_per_s=sometimes(0.03, log_uniform(rng, 20, 1000)),
    )


def _other_planes(
    volume: Floats, strangers: Sequence[Floats], pixel_um: float, rng: Generator
) -> list[Layer]:
    """Mostly other structures; sometimes this one, going on out of the plane."""
    shape = volume.shape[1], volume.shape[2]
    shares = rng.dirichlet(np.ones(rng.integers(1, 3))) * log_uniform(rng, 0.2, 2.2)
    layers = []
    # The nearest layer is the hard one, since it still follows the patterns a little.
    for share, (nearest_um, furthest_um) in zip(shares, [(2.2, 6), (3, 14)], strict=False):
        parts = [strangers[index].sum(axis=0) for index in rng.integers(len(strangers), size=2)]
        image = sum(
            _turned(part, rng) * rng.uniform(0.2, 1) for part in parts[: rng.integers(1, 3)]
        )
        if rng.random() < 0.12:
            image = image + volume.sum(axis=0) * glow(shape, 40, 0.7, rng)
        image = blur(np.asarray(image), np.hypot(0.8, rng.uniform(0, 3)))
        # In pixels too, so that coarse pixels do not always see their haze sharp.
        defocus_um = log_uniform(rng, nearest_um, furthest_um) * max(pixel_um / 0.33, 1) ** 0.6
        layers.append(
            Layer(defocus_um, image * np.float32(share * volume.sum() / (image.sum() + 1e-6)))
        )
    return layers


def _turned(image: Floats, rng: Generator) -> Floats:
    """Turned away from its own example, which a network could otherwise recall."""
    image = image[:: rng.choice([-1, 1]), :: rng.choice([-1, 1])]
    return image.T if len(image) == image.shape[1] and rng.random() < 0.5 else image


def _neighbours(volume: Floats, rng: Generator) -> Floats:
    """A step in z brightens some structures and dims others."""
    slope = np.tanh(smooth_field((volume.shape[1], volume.shape[2]), 15, rng)) * np.float32(0.5)
    return np.array([volume * (1 - slope), volume * (1 + slope)])


def _cells(volume: Floats) -> Array:
    """Each bright, connected structure fires by itself."""
    labels, _ = ndimage.label(blur(volume.sum(axis=0), 1) > 0.15 * volume.sum(axis=0).max())
    return np.broadcast_to(labels - 1, volume.shape)
