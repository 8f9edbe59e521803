"""Score the volume model on a point-scanned stack with marked spines, as docs/results.md does.

    python tools/score_volume.py STACK.tif SPINES.csv [--model FILE] [--depth-um 14]

The CSV has the columns x_um, y_um and plane. The stack is put through the two-Gaussian law at
the light level where the rule in `detect` finds half of the spines in the raw stack.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy import ndimage, spatial

from deep2live.arrays import Array
from deep2live.physics import two_gaussian
from deep2live.reconstruction.volume.geometry import StackGeometry
from deep2live.reconstruction.volume.reconstructor import DescatteredStack, VolumeReconstructor
from deep2live.sources.files import open_source

SPOT_SIGMA_UM = 0.35
MIN_NOISE_DEVIATIONS = 5
MIN_SHARE_OF_BRIGHT = 0.005
MATCH_UM, MATCH_PLANES = 1.0, 2
OFFSET_COUNTS = 100


def detect(stack: Array, pixel_um: float) -> Array:
    """Spots (plane, y_um, x_um): peaks of the weaker in-plane curvature, which a shaft lacks.

    A spot must pass 5 deviations of the noise around it (the Rose criterion), and 0.5% of the
    stack's bright level (its 99.9th percentile over its median).
    """
    sigma_px = SPOT_SIGMA_UM / pixel_um
    stack = stack.astype(np.float32) - np.median(stack)

    def filtered(values: Array, order: tuple[int, int], sigma: float = sigma_px) -> Array:
        return ndimage.gaussian_filter(values, sigma, order, axes=(1, 2))

    yy, xx, xy = (filtered(stack, order) * sigma_px**2 for order in ((2, 0), (0, 2), (1, 1)))
    response = -(yy + xx) / 2 - np.hypot((yy - xx) / 2, xy)
    checker = ndimage.correlate(stack, [[[0.5, -0.5], [-0.5, 0.5]]])
    noise = np.sqrt(filtered(checker**2, (0, 0), 2 * sigma_px))
    deviation = noise / np.sqrt(8 * np.pi) / sigma_px  # of the mean curvature, for white noise
    threshold = np.maximum(
        MIN_NOISE_DEVIATIONS * deviation, MIN_SHARE_OF_BRIGHT * np.percentile(stack, 99.9)
    )
    peaks = (response == ndimage.maximum_filter(response, 3)) & (response > threshold)
    return np.argwhere(peaks) * (1, pixel_um, pixel_um)


def near(points: Array, others: Array) -> Array:
    """Which of the points have one of the others within the matching distance."""
    lateral = spatial.distance.cdist(points[:, 1:], others[:, 1:]) <= MATCH_UM
    return (lateral & (abs(points[:, :1] - others[:, 0]) <= MATCH_PLANES)).any(axis=1)


def psnr_db(result: Array, truth: Array) -> float:
    """After the one gain that fits best, with the truth's peak as the range."""
    result, truth = result.astype(float), truth.astype(float)
    error = result * np.vdot(result, truth) / np.vdot(result, result) - truth
    return float(10 * np.log10(truth.max() ** 2 / np.mean(error**2)))


def richardson_lucy(photons: Array, transfers: Array, truth: Array) -> tuple[Array, int]:
    """With the true PSF of each plane, stopped at the iteration that scores best."""
    estimate = np.full_like(photons, photons.mean())
    best, best_db, best_count = estimate, -np.inf, 0
    for count in range(1, 500):
        ratio = photons / np.maximum(two_gaussian.apply_transfer(estimate, transfers), 1e-6)
        estimate = estimate * np.maximum(two_gaussian.apply_transfer(ratio, transfers), 0)
        if (score := psnr_db(estimate, truth)) > best_db:
            best, best_db, best_count = estimate, score, count
        elif count > best_count + 5:
            break
    return best, best_count


def judge_uncertainty(
    result: DescatteredStack, truth: Array, real: Array, pixel_um: float
) -> tuple[float, ...]:
    """The claimed error over the true one in dB, the sure spots, and how many are false."""
    image = result.image.astype(float)
    gain = np.vdot(image, truth) / np.vdot(image, image)
    excess = np.mean((gain * result.uncertainty) ** 2) / np.mean((gain * image - truth) ** 2)
    spots = detect(image, pixel_um)
    places = tuple(np.rint(spots / (1, pixel_um, pixel_um)).astype(int).T)
    height = image - ndimage.gaussian_filter(image, 1 / pixel_um, axes=(1, 2))
    is_sure, is_false = height[places] > 2 * result.uncertainty[places], ~near(spots, real)
    return 10 * np.log10(excess), is_sure.sum(), is_false[is_sure].mean(), is_false[~is_sure].mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stack", type=Path)
    parser.add_argument("spines", type=Path)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--depth-um", type=float, default=14)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--peak-photons", type=float, help="Use this light level instead.")
    parser.add_argument("--smooth-px", type=float, default=0, help="Blur the stack's noise away.")
    parser.add_argument("--at-heads", action="store_true", help="Move marks to the truth's spots.")
    options = parser.parse_args()
    with open_source(options.stack) as source:
        truth, pixel_um, step_um = (
            source.frames().astype(np.float32),
            source.pixel_um,
            source.step_um,
        )
    truth = ndimage.gaussian_filter(truth, options.smooth_px, axes=(1, 2))
    geometry = StackGeometry(pixel_um=pixel_um, step_um=step_um, depth_um=options.depth_um)
    optics = two_gaussian.PAPER_OPTICS.model_copy(update={"pixel_um": pixel_um})
    depths_sl = geometry.depths_sl(len(truth))
    light = two_gaussian.scatter(truth, optics, depths_sl)
    transfers = np.array(
        [two_gaussian.plane_transfer(truth.shape[1:], optics, d) for d in depths_sl]
    )
    marks = np.loadtxt(options.spines, delimiter=",", skiprows=1)[:, ::-1]
    in_truth = detect(truth, pixel_um)
    spines, real = marks[near(marks, in_truth)], np.concatenate([marks, in_truth])
    if options.at_heads:  # marks are often set at a spine's tip, well off the centre of its head
        spines = in_truth[
            spatial.distance.cdist(spines / (2, 1, 1), in_truth / (2, 1, 1)).argmin(1)
        ]
    print(f"The truth shows {len(spines)} of {len(marks)} marks, among {len(in_truth)} spots.")

    smooth = ndimage.gaussian_filter(truth, (0.5, 1.5, 1.5))
    is_dark = smooth - np.median(smooth, axis=(1, 2), keepdims=True) < 0.01 * truth.max()

    def expose(peak_photons: float, seed: int) -> Array:
        expected = light * (peak_photons / light.max())
        return np.random.default_rng(seed).poisson(expected).astype(np.float32)

    low, high = 4.0, 4096.0
    for seed in range(0 if options.peak_photons else 8):
        peak_photons = (low * high) ** 0.5
        found = near(spines, detect(expose(peak_photons, 100 + seed), pixel_um)).mean()
        low, high = (peak_photons, high) if found < 0.5 else (low, peak_photons)
    peak_photons = options.peak_photons or peak_photons
    print(f"The brightest voxel gets {peak_photons:.1f} photons.")

    reconstruct, rows, doubts = VolumeReconstructor(options.model), {}, []
    for seed in range(options.seeds):
        raw = expose(peak_photons, seed)
        deconvolved, iterations = richardson_lucy(raw, transfers, truth)
        counts, voxel = raw + OFFSET_COUNTS, {"pixel_um": pixel_um, "step_um": step_um}
        detailed = reconstruct.detailed(counts, **voxel, depth_um=options.depth_um)
        results = {
            "raw": raw,
            "Richardson-Lucy": deconvolved,
            "network": detailed.image,
            "network, depth not given": reconstruct(counts, **voxel),
        }
        for name, result in results.items():
            spots = detect(result, pixel_um)
            false = spots[~near(spots, real)]
            in_dark = is_dark[tuple(np.rint(false / (1, pixel_um, pixel_um)).astype(int).T)].sum()
            row = near(spines, spots).mean(), len(spots), len(false), in_dark
            rows.setdefault(name, []).append((*row, psnr_db(result, truth)))
        if detailed.uncertainty is not None:
            doubts.append(judge_uncertainty(detailed, truth, real, pixel_um))
    if doubts:
        print(
            "Claimed over true error: {:+.1f} dB. Spots that stand twice their uncertainty above "
            "their surroundings: {:.0f}, {:.0%} of them false; of the rest, {:.0%}.".format(
                *np.mean(doubts, 0)
            )
        )
    print(f"Richardson-Lucy's best iteration: {iterations}. Means of {options.seeds} noise draws:")
    print(f"{'':26} found   spots   false  in dark  PSNR, dB")
    for name, values in rows.items():
        print(f"{name:25}", "{:6.1%} {:7.0f} {:7.0f} {:8.0f} {:9.2f}".format(*np.mean(values, 0)))


if __name__ == "__main__":
    main()
