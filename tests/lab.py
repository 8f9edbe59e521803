"""What tests run inside the rig process, through `rig.call("lab:name", ...)`."""

import itertools
import time

from deep2live.hardware.mock import MockCamera, MockDmd, MockFocus, MockShutter, imager
from deep2live.hardware.mock.table import OpticalTable
from deep2live.hardware.python_devices import GenericDevice

kept = []


class Nothing(GenericDevice):
    """Its line in a .cfg has the whole file read by Python."""


def set_property(devices, label, name, value):
    devices.core.setProperty(label, name, value)


def read_property(devices, label, name):
    return devices.core.getProperty(label, name)


def read_table(_, name):
    return getattr(OpticalTable.latest, name)


def write_table(_, name, value):
    setattr(OpticalTable.latest, name, value)


def read_kept(_):
    return kept


def keep_frames(_):
    """The lit ones, and so not the dark frames that come before a run."""
    expose = MockCamera.expose

    def expose_and_keep(camera, lit, *arguments):
        frame = expose(camera, lit, *arguments)
        if lit:
            kept.append(frame)
        return frame

    MockCamera.expose = expose_and_keep


def stamp_frames(_):
    numbers, expose = itertools.count(1), MockCamera.expose

    def stamped(*arguments):
        frame = expose(*arguments).copy()
        frame[0, 0] = next(numbers)
        return frame

    MockCamera.expose = stamped


def keep_shutter_calls(_):
    set_open = MockShutter.set_open
    MockShutter.set_open = lambda s, o: kept.append("open" if o else "shut") or set_open(s, o)


def keep_device_calls(devices):
    """The focus drive is busy for two polls after each move."""
    keep_shutter_calls(devices)
    busy = itertools.cycle([True, True, False])
    MockFocus.set_position_um = lambda *_: kept.append("move")
    MockFocus.busy = lambda _: kept.append("poll") or next(busy)
    MockDmd.stop_sequence = lambda _: kept.append("DMD stopped")


def set_layer_photons(_, photons):
    imager._LAYER_PHOTONS = photons


def wipe_three_frames_at(devices, number):
    core, calls = devices.core, itertools.count()
    pop, count = core.popNextImageAndMD, core.getRemainingImageCount

    def pop_after_a_wipe():
        if next(calls) == number:
            waiting = count()
            while count() < waiting + 3:
                time.sleep(0.002)
            for _ in range(3):
                pop()
        return pop()

    core.popNextImageAndMD = pop_after_a_wipe


def refuse_moves_and_long_exposures(_):
    set_exposure = MockCamera.set_exposure

    def refuse(*_):
        raise OSError("out of range")

    MockFocus.set_position_um = refuse
    MockCamera.set_exposure = lambda c, ms: refuse() if ms > 100 else set_exposure(c, ms)


def divide_by_zero(_):
    return 1 / 0


def push_numbered_frames(_, ring, count):
    """Flat out, with every pixel and one fact holding the frame's number."""
    facts = dict.fromkeys(ring.view(0)[1].dtype.names, 0)
    for number in range(count):
        while not ring.push(number % 65536, **facts | {"source_burst": number}):
            time.sleep(0.0002)


def keep_series_lengths(_):
    start = MockCamera.start_sequence
    MockCamera.start_sequence = lambda c, n, get_buffer: kept.append(n) or start(c, n, get_buffer)


def ignore_single_images(_):
    MockDmd.display_image = lambda _: None


def restart_dmd_after_the_dark_frames(_):
    set_open = MockShutter.set_open

    def open_and_restart(shutter, is_open):
        OpticalTable.latest.position = 0
        set_open(shutter, is_open)

    MockShutter.set_open = open_and_restart


def keep_light_calls(devices):
    core = devices.bare_core
    set_property, set_open = core.setProperty, MockShutter.set_open

    def keep_and_set(label, name, value):
        kept.append(f"{value} V" if label == "Pockels" else value)
        set_property(label, name, value)

    core.setProperty = devices.core.setProperty = keep_and_set
    MockShutter.set_open = lambda s, o: kept.append("open" if o else "shut") or set_open(s, o)


def set_glare(_, counts):
    OpticalTable.latest.behaviour.stimulus_counts = counts


def unplug_inputs(_):
    def fail(_):
        raise OSError("the port is gone")

    OpticalTable.latest.behaviour.is_pulsing = fail


def clip_at(_, counts):
    expose = MockCamera.expose
    MockCamera.expose = lambda *arguments: expose(*arguments).clip(0, counts)
