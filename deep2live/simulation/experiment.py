"""One stated experiment under the full 3D forward model."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from pydantic import BaseModel

from deep2live.arrays import Shape
from deep2live.calibration.calibration import Calibration
from deep2live.calibration.patterns import DEFAULT_CELL_PX, PatternDesign
from deep2live.physics import anatomy
from deep2live.physics.emccd import Emccd
from deep2live.physics.life import Life
from deep2live.physics.living import LivingSpecimen, cut_sections
from deep2live.physics.optics import Optics
from deep2live.physics.scattering import Tissue
from deep2live.physics.specimens import Spheres, Stack, View
from deep2live.simulation.rig import FRAME_S, Acquired, SimulatedRig

DEFOCUS_UM = (-2.0, -1.0, 0.0, 1.0, 2.0)  # further out, the patterns have faded
_CLEARANCE_UM = 4.0
_OTHER_PLANES_CROWDING = 0.7


def paper_peak_photons(depth_sl: float) -> float:
    """The brightest pixel per frame that the DEEP² authors measured in mouse cortex."""
    return float(np.interp(depth_sl, (2, 4, 6), (56, 47, 23)))


class Physics(BaseModel, frozen=True, extra="forbid"):
    """What a user's physics file states."""

    optics: Optics = Optics()
    tissue: Tissue = Tissue()
    life: Life | None = None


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
    life: Life = field(default_factory=Life)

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
            life=self.life,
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
        plane = anatomy.draw(specimen, (2, height_um, width_um), rng)
        depth_um = self.life.other_planes_um
        if depth_um <= _CLEARANCE_UM:
            return plane
        # Drawn apart from the other planes, so that the focus always has something to show.
        parts = [plane.table]
        for side in (-1, 1):
            box_um = (depth_um - _CLEARANCE_UM, height_um, width_um)
            table = anatomy.draw(specimen, box_um, rng, crowding=_OTHER_PLANES_CROWDING).table
            table[:, 0] += side * (depth_um + _CLEARANCE_UM) / 2
            table[:, 5] = -1
            parts.insert(0, table)
        return Spheres(np.concatenate(parts))

    def bring_to_life(self, specimen: Spheres | Stack, seed: int = 0) -> LivingSpecimen:
        view = self.view
        sections = cut_sections(specimen, view, self.life, self.rig.model.focal_weight)
        return LivingSpecimen(sections, view.shape, view.pixel_um, self.life, seed)

    def acquire(
        self,
        specimen: LivingSpecimen,
        rng: np.random.Generator,
        photons_per_unit: float | None = None,
        start_s: float = 0.0,
    ) -> Acquired:
        shot = self.rig.acquire(
            specimen,
            self.brightest_photons,
            rng,
            start_s=start_s,
            photons_per_unit=photons_per_unit,
        )
        if self.measured is None:
            return shot
        burst = np.rint(shot.burst + (self.measured.dark - self.rig.camera.bias_counts))
        beam = self.measured.on_level / self.measured.on_level.max()
        return replace(shot, burst=burst.clip(0, 65535).astype(np.uint16), truth=shot.truth * beam)

    def fresh_specimens(self, specimen: str | Stack, seed: int) -> Iterator[Acquired]:
        """Bursts without end, each of a new drawing."""
        rng = np.random.default_rng([2, seed])  # training draws from streams 0 and 1
        for number in itertools.count(1000 * seed):
            yield self.acquire(self.bring_to_life(self.draw(specimen, rng), number), rng)

    def time_series(self, specimen: str | Stack, seed: int) -> Iterator[Acquired]:
        """Bursts without end of one specimen at one laser power. Somata fire."""
        rng = np.random.default_rng([2, seed])
        firing = replace(self, life=self.life.model_copy(update={"firing": True}))
        living = firing.bring_to_life(self.draw(specimen, rng), seed)
        power = None
        for start_s in itertools.count(0, FRAME_S * self.calibration.count):
            shot = self.acquire(living, rng, power, start_s)
            power = shot.photons_per_unit
            yield shot
