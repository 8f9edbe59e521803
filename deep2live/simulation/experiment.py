"""One stated experiment under the full 3D forward model."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from pydantic import BaseModel

from deep2live.arrays import Floats, Shape
from deep2live.calibration.calibration import Calibration
from deep2live.calibration.patterns import DEFAULT_CELL_PX, PatternDesign
from deep2live.physics import anatomy
from deep2live.physics.emccd import Emccd
from deep2live.physics.optics import Optics
from deep2live.physics.scattering import Tissue
from deep2live.physics.specimens import Spheres, Stack, View
from deep2live.simulation.rig import Acquired, SimulatedRig

DEFOCUS_UM = (-2.0, -1.0, 0.0, 1.0, 2.0)  # planes further out get under 2% of the excitation
FRAME_S = 1 / 56


def paper_peak_photons(depth_sl: float) -> float:
    """The brightest pixel per frame that the DEEP² authors measured in mouse cortex."""
    return float(np.interp(depth_sl, (2, 4, 6), (56, 47, 23)))


class Physics(BaseModel, frozen=True, extra="forbid"):
    """What a user's physics file states."""

    optics: Optics = Optics()
    tissue: Tissue = Tissue()


@dataclass(frozen=True)
class Experiment:
    """With a `measured` calibration, its patterns, size and dark level replace the design."""

    depth_sl: float = 4
    peak_photons: float | None = None
    shape: Shape = (256, 256)
    design: PatternDesign = field(default_factory=PatternDesign)
    cell_px: float = DEFAULT_CELL_PX
    measured: Calibration | None = None
    optics: Optics = field(default_factory=Optics)
    tissue: Tissue = field(default_factory=Tissue)

    @cached_property
    def rig(self) -> SimulatedRig:
        if self.measured is None:
            light = self.design.masks(self.shape, self.cell_px).astype(np.float32)
        else:
            light = self.measured.patterns / self.measured.on_level.max()
        return SimulatedRig(
            light,
            self.depth_sl,
            self.optics,
            self.tissue,
            Emccd(),
            DEFOCUS_UM,
            measured=self.measured is not None,
        )

    @cached_property
    def calibration(self) -> Calibration:
        return self.measured or self.rig.calibrate(np.random.default_rng(0))

    @property
    def brightest_photons(self) -> float:
        return paper_peak_photons(self.depth_sl) if self.peak_photons is None else self.peak_photons

    @property
    def view(self) -> View:
        return View(self.rig.model.shape, self.optics.pixel_um, defocus_um=DEFOCUS_UM, slab_um=1)

    def draw(self, specimen: str | Stack, rng: np.random.Generator) -> Spheres | Stack:
        if isinstance(specimen, Stack):
            return specimen
        height_um, width_um = (size * self.optics.pixel_um for size in self.rig.model.shape)
        return anatomy.draw(specimen, (2, height_um, width_um), rng)

    def acquire(
        self, volume: Floats, rng: np.random.Generator, photons_per_unit: float | None = None
    ) -> Acquired:
        shot = self.rig.acquire(
            volume, self.brightest_photons, rng, photons_per_unit=photons_per_unit
        )
        if self.measured is None:
            return shot
        burst = np.rint(shot.burst + (self.measured.dark - self.rig.camera.bias_counts))
        beam = self.measured.on_level / self.measured.on_level.max()
        return replace(shot, burst=burst.clip(0, 65535).astype(np.uint16), truth=shot.truth * beam)

    def fresh_specimens(self, specimen: str | Stack, seed: int) -> Iterator[Acquired]:
        """Bursts without end, each of a new drawing."""
        rng = np.random.default_rng([2, seed])  # training draws from streams 0 and 1
        while True:
            yield self.acquire(self.draw(specimen, rng).render(self.view), rng)

    def time_series(self, specimen: str | Stack, seed: int) -> Iterator[Acquired]:
        """Bursts without end of one specimen at one laser power. Somata fire."""
        rng = np.random.default_rng([2, seed])
        resting = self.draw(specimen, rng)
        power, time_s = self.acquire(resting.render(self.view), rng).photons_per_unit, 0.0
        while True:
            now = resting
            if isinstance(now, Spheres):
                now = now.with_activity(anatomy.calcium_gain(now.cell_count, time_s, seed))
            yield self.acquire(now.render(self.view), rng, power)
            time_s += FRAME_S * self.calibration.count
