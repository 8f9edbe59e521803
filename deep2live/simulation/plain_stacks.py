"""Random plain z-stacks with their point-scanned truth, for training the 3D networks."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy import ndimage
from scipy.spatial.transform import Rotation

from deep2live.analysis import motion
from deep2live.arrays import Array, Floats, Shape, blur
from deep2live.physics import anatomy, two_gaussian
from deep2live.physics.emccd import Emccd
from deep2live.physics.specimens import Spheres, Stack, View
from deep2live.physics.two_gaussian import PAPER_OPTICS, PAPER_SCATTERING_LENGTH_UM
from deep2live.reconstruction.volume.geometry import PIXEL_RANGE_UM, STEP_RANGE_UM, StackGeometry
from deep2live.simulation.variety import Conditions, glow, log_uniform, random_peak_photons

type StackShape = tuple[int, int, int]
_DEFAULT_MIX = {
    "twigs": 0.66,
    "dendrites": 0.2,
    "somata": 0.05,
    "vessels": 0.03,
    "beads": 0.02,
    "organelles": 0.04,
}
_UNTOLD_DEPTH_SHARE = 0.45
_OFF_LAW_SHARE = 0.4


@dataclass(frozen=True)
class PlainStack:
    photons: Floats  # as measured, with the camera's offset and gain taken out
    truth: Floats
    depths_sl: Array
    told: StackGeometry  # what a user would say, which is not always right


def random_stack(conditions: Conditions, shape: StackShape, rng: Generator) -> PlainStack:
    geometry = _random_geometry(conditions, shape[0], rng)
    depths_sl = geometry.depths_sl(shape[0])
    z_um = (np.arange(shape[0]) - shape[0] / 2) * geometry.step_um
    view = View(shape[1:], geometry.pixel_um, defocus_um=tuple(z_um), slab_um=abs(geometry.step_um))
    truth = _random_truth(conditions, view, rng)
    optics = (conditions.optics or PAPER_OPTICS).model_copy(update={"pixel_um": geometry.pixel_um})
    told = geometry
    if conditions.optics is None and rng.random() < _OFF_LAW_SHARE:
        # Real haloes have both a narrower core and a longer tail than one Gaussian.
        optics = optics.model_copy(update={"emission_nm": 606 * rng.uniform(0.6, 1.2)})
        light = two_gaussian.scatter(truth, optics, depths_sl)
        for sigma_um in log_uniform(rng, 0.6, 2), log_uniform(rng, 2, 20):
            spread = two_gaussian.gaussian_transfer(view.shape, sigma_um / optics.pixel_um)
            moved = rng.uniform(0, 0.3)
            light = two_gaussian.apply_transfer(light, 1 - moved + moved * spread)
            truth = truth - moved * (truth - truth.min())
        length_um = geometry.scattering_length_um * log_uniform(rng, 0.75, 1.33)
        told = told.model_copy(update={"scattering_length_um": length_um})
    else:
        light = two_gaussian.scatter(truth, optics, depths_sl)
    if rng.random() < _UNTOLD_DEPTH_SHARE:
        told = told.model_copy(update={"depth_um": None})
    scale = np.float32(random_peak_photons(conditions, rng) / max(float(light.max()), 1e-12))
    if rng.random() < 0.02:  # darkness
        scale *= 0
    return PlainStack(_detect(scale * light, rng), scale * truth, depths_sl, told)


def _random_geometry(conditions: Conditions, plane_count: int, rng: Generator) -> StackGeometry:
    pixel_um = float(np.clip(rng.lognormal(np.log(0.21), 0.25), *PIXEL_RANGE_UM))
    step_um = 1.0
    if rng.random() < 0.25:
        pixel_um = log_uniform(rng, *PIXEL_RANGE_UM)
    if rng.random() < 0.3:
        step_um = log_uniform(rng, *STEP_RANGE_UM)
    tissue = conditions.tissue
    length_um = tissue.scattering_length_um if tissue else PAPER_SCATTERING_LENGTH_UM
    low, high = conditions.depth_sl
    middle_um = length_um * (low + (high - low) * rng.beta(1.7, 4))
    step_um *= rng.choice([1, -1], p=[0.8, 0.2])
    return StackGeometry(
        pixel_um=conditions.optics.pixel_um if conditions.optics else pixel_um,
        step_um=step_um,
        depth_um=max(middle_um, abs(step_um) * plane_count / 2) - step_um * plane_count / 2,
        scattering_length_um=length_um,
    )


def _detect(light: Floats, rng: Generator) -> Floats:
    """Shot noise alone as in the paper, or with a CMOS camera's or an EMCCD's own noise."""
    light = np.maximum(light, 0)
    chance = rng.random()
    if chance < 0.12:
        camera = Emccd(em_gain=log_uniform(rng, 50, 1000))
        counts = camera.expose(light, rng).astype(np.float32)
        return (counts - np.float32(camera.bias_counts)) / np.float32(camera.counts_per_photon)
    photons = rng.poisson(light).astype(np.float32)
    if chance < 0.55 or not light.any():
        photons += np.float32(rng.uniform(0.7, 3.5)) * rng.standard_normal(light.shape, np.float32)
    return photons


def _random_truth(conditions: Conditions, view: View, rng: Generator) -> Floats:
    for _ in range(100):
        choice = conditions.choose_specimen(_DEFAULT_MIX, rng)
        if isinstance(choice, Stack):
            z, y, x = rng.uniform(-0.3, 0.3, 3) * choice.extent_um
            truth = choice.render(View(view.shape, view.pixel_um, (z, y, x), view.defocus_um))
        else:
            truth = _point_scan(_drawn(choice, view, rng).render(view), view, rng)
        if truth.max() > 0:
            break
    return truth


def _drawn(kind: str, view: View, rng: Generator) -> Spheres:
    """Drawings lie flat, so several are tilted and set at different depths."""
    height_um, width_um = np.multiply(view.shape, view.pixel_um)
    depth_um = np.ptp(view.defocus_um)
    tables = []
    for layer in range(1 + rng.poisson(0.6)):
        size = log_uniform(rng, 0.7, 1.2)
        box_um = (4.0, 0.8 * height_um / size, 0.8 * width_um / size)
        table = anatomy.draw(kind if layer == 0 else "twigs", box_um, rng).table
        tilt = rng.normal(0, rng.choice([0.12, 0.6], p=[0.7, 0.3]), 2)
        table[:, :3] = Rotation.from_rotvec([0, *tilt]).apply(table[:, :3])
        table[:, :4] *= size
        table[:, 0] += rng.uniform(-0.45, 0.45) * depth_um
        table[table[:, 4] > 0, 4] *= log_uniform(rng, 0.1, 1) if layer else 1
        tables.append(table)
    puncta = anatomy.draw("beads", (depth_um, height_um, width_um), rng, log_uniform(rng, 0.02, 1))
    puncta.table[:, 3] = rng.uniform(0.2, 0.7, len(puncta.table))
    puncta.table[:, 4] *= rng.lognormal(-2.3, 0.8, len(puncta.table))
    return Spheres(np.concatenate([*tables, puncta.table]))


def _point_scan(volume: Floats, view: View, rng: Generator) -> Floats:
    """As a two-photon microscope shows it in tissue: elongated, hazy, and over a background."""
    shape: Shape = view.shape

    def blurred(lateral_um: float, axial_um: float) -> Floats:
        planes = ndimage.gaussian_filter1d(volume, axial_um / view.slab_um, axis=0, truncate=3)
        return np.array([blur(plane, lateral_um / view.pixel_um) for plane in planes])

    volume = volume * glow(shape, log_uniform(rng, 8, 60), rng.uniform(0, 0.4), rng)
    lateral_um, axial_um = rng.uniform(0.08, 0.28), log_uniform(rng, 0.5, 2.0)
    skirt = blurred(lateral_um + rng.uniform(0.2, 0.7), axial_um * rng.uniform(1.3, 3))
    truth = blurred(lateral_um, axial_um) + np.float32(rng.uniform(0, 0.8)) * skirt
    if truth.max() <= 0:
        return truth
    if rng.random() < 0.35:  # the animal's pulse shifts each plane a little
        shifts_px = rng.normal(0, rng.uniform(0, 0.2) / view.pixel_um, (len(truth), 2))
        truth = np.array(
            [motion.undo(plane, (y, x)) for plane, (y, x) in zip(truth, shifts_px, strict=True)]
        )
    truth /= truth.max()
    if rng.random() < 0.3:  # the detector saturates on the shafts
        truth = np.minimum(truth * np.float32(rng.uniform(1, 3)), 1)
    if rng.random() < 0.85:
        field = glow(shape, log_uniform(rng, 40, 300), rng.uniform(0, 0.3), rng)
        truth += np.float32(log_uniform(rng, 0.002, 0.08)) * field
    return np.asarray(truth, np.float32)
