"""Equations 1 and 2 of DEEP² written out directly: the yardstick for the fast model."""

import numpy as np
from scipy.signal import fftconvolve

from deep2live.physics.optics import excitation_psf
from deep2live.physics.scattering import Scattering


def direct_photons(patterns, volume, optics, tissue, depth_sl, defocus_um):
    height, width = volume.shape[1:]
    distance_px = np.hypot(*np.ogrid[1 - height : height, 1 - width : width])
    frames = np.zeros(patterns.shape)
    for plane, z_um in zip(volume, defocus_um, strict=True):
        scattering = Scattering(optics, tissue, depth_sl + z_um / tissue.scattering_length_um)
        scattering_psf = scattering.halo_per_pixel(distance_px)
        scattering_psf[height - 1, width - 1] += scattering.ballistic_share
        detection = fftconvolve(scattering_psf, scattering.sharp_psf(z_um), "same")
        excitation = excitation_psf(optics, z_um)
        for frame, pattern in zip(frames, patterns, strict=True):
            light = fftconvolve(
                np.pad(pattern, len(excitation) // 2, "symmetric"), excitation, "valid"
            )
            frame += fftconvolve(light * plane, detection, "same")
    return frames


def direct_counts(photons, camera, rng):
    electrons = rng.poisson(np.maximum(photons, 0))
    spread = camera.excess_noise_squared - 1
    multiplied = rng.gamma(electrons / spread, spread * camera.em_gain)
    read = multiplied + rng.normal(0, camera.read_noise_electrons, photons.shape)
    return np.rint(read / camera.electrons_per_count + camera.bias_counts).astype(np.uint16)
