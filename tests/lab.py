"""What tests run inside the rig process, through `rig.call("lab:name", ...)`."""

import itertools
import time

from deep2live.hardware.mock import MockCamera, MockDmd, MockFocus, MockShutter, imager
from deep2live.hardware.mock.table import OpticalTable

kept = []


def read_table(_, name):
    return getattr(OpticalTable.latest, name)


def write_table(_, name, value):
    setattr(OpticalTable.latest, name, value)


def read_kept(_):
    return kept


def keep_frames(_):
    expose = MockCamera.expose
    MockCamera.expose = lambda *arguments: kept.append(expose(*arguments)) or kept[-1]


def stamp_frames(_):
    numbers, expose = itertools.count(1), MockCamera.expose

    def stamped(*arguments):
        frame = expose(*arguments).copy()
        frame[0, 0] = next(numbers)
        return frame

    MockCamera.expose = stamped


def keep_device_calls(_):
    """The focus drive is busy for two polls after each move."""
    set_open, busy = MockShutter.set_open, itertools.cycle([True, True, False])
    MockShutter.set_open = lambda s, o: kept.append("open" if o else "shut") or set_open(s, o)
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
