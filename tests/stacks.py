"""Simulated plain z-stacks of dendrites, and their truth."""

import numpy as np
from scipy import ndimage

from deep2live.physics import anatomy, two_gaussian
from deep2live.physics.specimens import View
from deep2live.reconstruction.volume.geometry import StackGeometry

VOXEL = {"pixel_um": 0.2, "step_um": 1.0}


def specimen(shape=(20, 160, 176), pixel_um=0.2):
    size_um = (shape[0] - 4, shape[1] * pixel_um, shape[2] * pixel_um)
    spheres = anatomy.draw("twigs", size_um, np.random.default_rng(5), crowding=0.5)
    view = View(shape[1:], pixel_um, defocus_um=np.arange(shape[0]) - shape[0] / 2, slab_um=1)
    truth = ndimage.gaussian_filter(spheres.render(view), (1, 0.2 / pixel_um, 0.2 / pixel_um))
    return truth / truth.max() + 0.01


def measure(truth, peak_photons=60, offset=100, **geometry):
    geometry = StackGeometry(**{"depth_um": 40} | VOXEL | geometry)
    optics = two_gaussian.PAPER_OPTICS.model_copy(update={"pixel_um": geometry.pixel_um})
    light = two_gaussian.scatter(truth, optics, geometry.depths_sl(len(truth)))
    photons = np.random.default_rng(0).poisson(light * peak_photons / light.max())
    return (photons + offset).astype(np.uint16)
