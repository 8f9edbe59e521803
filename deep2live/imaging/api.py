"""Running the microscope from Python."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from deep2live.analysis.placement import require_inside
from deep2live.analysis.traces import Roi
from deep2live.calibration.calibration import Calibration
from deep2live.files import dated_path
from deep2live.hardware.profile import load_profile
from deep2live.hardware.rig import Rig
from deep2live.hardware.state import Pulse
from deep2live.imaging.journal import refusal_logged
from deep2live.imaging.live_analysis import LiveAnalysis
from deep2live.imaging.plan_fields import read_plan_text
from deep2live.imaging.preparation import load_libraries, prepare
from deep2live.imaging.run import Run
from deep2live.imaging.settings import Settings
from deep2live.storage.calibration_file import load_calibration


@contextmanager
def live(
    rig: str | Path | None = None,
    calibration: str | Path | Calibration | None = None,
    output: str | Path | None = None,
    *,
    bursts: int | None = None,
    duration_s: float | None = None,
    plan: str | Path | None = None,
    method: str | Path | None = None,
    backend: str = "auto",
    pattern_count: int | None = None,
    unpatterned: bool = False,
    depth_um: float | None = None,
    scattering_length_um: float | None = None,
    every_frame: bool = False,
    average_bursts: int = 1,
    pre_trigger_s: float = 0,
    correct_motion: bool = False,
    rois: Iterable[Roi] = (),
    notes: str = "",
    trace_frames: bool = False,
    power: float | None = None,
    trigger: str | None = None,
    trials: int = 1,
    pulses: Iterable[Pulse] = (),
) -> Iterator[Run]:
    """Run the microscope for the length of a `with` block.

    This connects to the rig, checks the settings, opens the shutter and starts the camera. Loop
    over the run to get each de-scattered image, or call `run.wait()` to let it reach its limit.
    The limit is one of `bursts`, `duration_s` and `plan`; with none, the run goes on until you
    stop it. Leaving the block, by an exception too, turns the light off and closes the recording.

    Args:
        rig: The rig's TOML profile, or a Micro-Manager .cfg. None or `"mock"` is the simulated
            rig, and `"mock-behaviour"` is that rig with a trigger and a stimulus.
        calibration: A calibration, its path, or the path of a session that holds one. Without
            it the simulated rig calibrates itself, and a real rig gives only the mean frame.
        output: A new .zarr folder to record to from the start. Without it nothing is saved
            until you call `run.record`, except that a run with a `plan` or a `trigger` is
            recorded in the current folder, under a name with the date and time.
        bursts: Stop after this many bursts. With a `trigger`, it is the length of each trial.
        duration_s: Stop after this many seconds. With a `trigger`, it is the length of each
            trial, rounded up to whole bursts.
        plan: A YAML or JSON file of the time points, positions, planes and colours to image.
        method: How bursts become images: `"deep2live"` (the shipped network, and the default),
            `"mean"`, `"deep"`, `"deep-wavelet"`, or the path of a model file. With
            `unpatterned`, it can only be the path of a model for z-stacks.
        backend: Where the network runs: `"tensorrt"` or `"torch-cuda"` on a GPU, or
            `"onnxruntime"` on the CPU. `"auto"` takes the first of those that works.
        pattern_count: Use only this many of the patterns, such as 8 or 16. Shorter bursts give
            more images a second, each from less light.
        unpatterned: Take single frames in even light. A z-stack in the `plan` is then
            de-scattered by the 3D network.
        depth_um: For an unpatterned z-stack, how far below the surface its first plane lies.
            Without it, the network judges the scattering from the stack.
        scattering_length_um: For an unpatterned z-stack, the tissue's scattering length. The
            default is 64.5, as in mouse cortex.
        every_frame: Make an image as often as every camera frame, each from the latest burst's
            worth of frames. The recording still gets one image for each burst.
        average_bursts: Pool this many of the latest bursts into `image.displayed`, for a
            cleaner view. The recording is not affected.
        pre_trigger_s: Keep this many seconds of frames in memory, so that `run.record` can
            begin its recording that far in the past. It cannot be used with a `trigger`.
        correct_motion: Align `image.displayed` and the regions' traces from one burst to the
            next. The default method undoes motion within a burst in any case.
        rois: Regions to measure in every image, for `image.fluorescence` and the recording.
        notes: Any text to store with the recording, such as the animal and its preparation.
        trace_frames: Also measure the regions in every camera frame, for
            `run.subscribe_to_frames`. The recording then gets an analysis of those regions,
            and the end of the block waits for that.
        power: The laser's power, in the unit of the rig's profile. The default is the profile's.
        trigger: Wait with the light off until a signal rises: `"camera"` for the camera's own
            trigger input, or the name of an input in the rig's profile.
        trials: How many times to wait for the `trigger`. All trials go into one recording.
        pulses: When to switch the rig's outputs, for example to give a stimulus.

    Yields:
        The run, which has already started.

    Raises:
        Deep2LiveError: The settings cannot work, which is found before any light is used; or a
            device or the disk failed during the run. What was recorded until then is kept.
    """
    if isinstance(calibration, str | Path):
        calibration = load_calibration(calibration)
    if (plan is not None or trigger is not None) and output is None:
        output = dated_path(Path(), "plan" if plan else "session", ".zarr")
    settings = Settings(
        calibration=calibration,
        method=method,
        backend=backend,
        pattern_count=pattern_count,
        depth_um=depth_um,
        scattering_length_um=scattering_length_um,
        every_frame=every_frame,
        pre_trigger_s=pre_trigger_s,
        output=output,
        bursts=bursts,
        duration_s=duration_s,
        plan=None if plan is None else read_plan_text(Path(plan)),
        power=power,
        trigger=trigger,
        trials=trials,
        pulses=tuple(pulses),
    )
    analysis = LiveAnalysis(
        rois, notes, average_bursts, correct_motion=correct_motion, trace_frames=trace_frames
    )
    with ExitStack() as stack:
        with refusal_logged():
            opened = stack.enter_context(Rig(load_profile(None if rig is None else Path(rig))))
            load_libraries()
            prepared = prepare(opened, settings.unpatterned() if unpatterned else settings)
            require_inside(analysis.rois, prepared.camera.shape)
        for note in prepared.notes:
            logging.getLogger("deep2live").warning(note)
        yield stack.enter_context(Run(prepared, analysis))
    analysis.stored_cells.wait()
