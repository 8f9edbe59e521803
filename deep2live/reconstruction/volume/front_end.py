"""Turn pairs of planes into the maps that the small 3D network cleans.

Every map is proportional to the counts, and zero wherever nothing was measured. The network has
no biases, so it needs no scaling, and treats an outline as it treats the stack's borders.
"""

import cv2
import numpy as np
from scipy import fft

from deep2live.arrays import Array, Floats, Shape, blur, resize
from deep2live.physics import two_gaussian
from deep2live.physics.two_gaussian import PAPER_OPTICS, gaussian_transfer
from deep2live.reconstruction.volume.geometry import PIXEL_RANGE_UM, STEP_RANGE_UM, StackGeometry

FEATURE_COUNT = 16
HALO_FEATURE, NOISE_FEATURE = 8, 11
_SURROUND_UM = (1.5, 5.0)
_FILL_UM = 2.5
_NOISE_BLUR_SITES = 3.0
_MAX_TOLD_DEPTH_SL = 3.0


def features(pair: Floats, measured: Array, depths_sl: Array, geometry: StackGeometry) -> Floats:
    """Two planes (2, y, x) of counts above the floor become (feature, y / 2, x / 2).

    Sides must be even, and counts must be zero where `measured` is false.
    """
    shape = pair.shape[1] // 2, pair.shape[2] // 2
    site_um = 2 * geometry.pixel_um
    maps = np.empty((FEATURE_COUNT, *shape), np.float32)
    cover = [resize(plane.view(np.uint8), shape, cv2.INTER_AREA) for plane in measured]
    haloes, sharp_spectra, roughness = [], [], []
    for index, plane in enumerate(pair):
        spectrum = fft.dctn(_filled(resize(plane, shape, cv2.INTER_AREA), cover[index], site_um))
        halo_spectrum = spectrum * _halo_filter(shape, site_um, float(depths_sl[index]))
        haloes.append(fft.idctn(halo_spectrum))
        sharp_spectra.append(spectrum - halo_spectrum)
        sharp = (plane - resize(haloes[-1], plane.shape)) * measured[index]
        phases = maps[4 * index : 4 * index + 4]
        phases[:] = [sharp[row::2, column::2] for row in (0, 1) for column in (0, 1)]
        # The optics leave next to no signal in the diagonal difference of four pixels.
        roughness.append((phases[0] - phases[1] - phases[2] + phases[3]) ** 2 * (cover[index] == 1))
    maps[HALO_FEATURE] = haloes[0] + haloes[1]
    sharp_spectrum = sharp_spectra[0] + sharp_spectra[1]
    for index, sigma_um in enumerate(_SURROUND_UM):
        surround = sharp_spectrum * gaussian_transfer(shape, sigma_um / site_um)
        maps[HALO_FEATURE + 1 + index] = fft.idctn(surround)
    whole_sites = blur(np.add(cover[0] == 1, cover[1] == 1, dtype=np.float32), _NOISE_BLUR_SITES)
    variance = blur(roughness[0] + roughness[1], _NOISE_BLUR_SITES) / (4 * whole_sites + 1e-3)
    maps[NOISE_FEATURE] = np.sqrt(variance)
    maps[HALO_FEATURE : NOISE_FEATURE + 1] *= (cover[0] + cover[1]) / 2
    for index, hint in enumerate(_hints(geometry, float(np.mean(depths_sl))), NOISE_FEATURE + 1):
        np.multiply(maps[NOISE_FEATURE], np.float32(hint), out=maps[index])
    return maps


def _hints(geometry: StackGeometry, depth_sl: float) -> list[float]:
    """Kept within the range that the network was trained on."""
    return [
        2 * np.log(np.clip(geometry.pixel_um, *PIXEL_RANGE_UM) / 0.24),
        2 * np.log(np.clip(abs(geometry.step_um), *STEP_RANGE_UM)),
        min(depth_sl, _MAX_TOLD_DEPTH_SL) - 0.7,
        1 if geometry.depth_um is None else -1,
    ]


def _filled(sites: Floats, cover: Floats, site_um: float) -> Floats:
    """Carry the light smoothly past an outline, where a step would ring in the halo."""
    if cover.min() == 1:
        return sites
    transfer = gaussian_transfer((len(sites), sites.shape[1]), _FILL_UM / site_um)
    light, weight = two_gaussian.apply_transfer(np.array([sites, cover]), transfer)
    return np.asarray(sites + (1 - cover) * light / (weight + 1e-3), np.float32)


def _halo_filter(shape: Shape, site_um: float, depth_sl: float) -> Floats:
    """The share of the measured light at each spatial frequency that was scattered."""
    share = two_gaussian.ballistic_share(depth_sl)
    sharp_um = two_gaussian.sharp_sigma_um(PAPER_OPTICS)
    extra_um = np.sqrt(two_gaussian.halo_sigma_um(PAPER_OPTICS, depth_sl) ** 2 - sharp_um**2)
    halo = (1 - share) * gaussian_transfer(shape, extra_um / site_um)
    return np.asarray(halo / (share + halo))
