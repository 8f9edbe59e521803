"""Random labelled arrays, written in each format, split and stopped anywhere, read back alike."""

import gc
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import file_writers as writers
import numpy as np
import pytest
from file_writers import PERIOD_S, PIXEL_UM, STEP_UM, Acquisition

from deep2live.errors import InputError
from deep2live.sources.files import open_source
from deep2live.sources.files.cutting import into_bursts, into_stacks
from deep2live.sources.files.source import Kind

from helpers import THOROUGH

KINDS = {"P": Kind.POSITION, "T": Kind.TIME, "Z": Kind.PLANE, "C": Kind.CHANNEL}


@dataclass
class Format:
    write: Callable
    axes: str = "PTZC"
    any_order: bool = True
    stops: bool = True
    crashes: bool = True
    states: str = ""  # "size" for the voxel's, and "stamps" or "interval" for times


def frames_named(name_of, axes="PTZC"):
    return Format(writers.named_frames(lambda **place: name_of.format(**place)), axes)


def stream(write, states=""):
    """Frames one after another, with no word on what they are."""
    return Format(write, "T", states=f"unlabelled {states}")


FORMATS = {
    "Micro-Manager stack": Format(writers.micro_manager_stack, states="size stamps"),
    "Micro-Manager stack with no index": Format(
        partial(writers.micro_manager_stack, has_index=False), states="size stamps"
    ),
    "Micro-Manager 2 images": frames_named(
        "Pos{P}/img_channel{C:03}_position{P:03}_time{T:09}_z{Z:03}.tif"
    ),
    "Micro-Manager 1.4 images": frames_named("Pos{P}/img_{T:09}_Cy{C}x_{Z:03}.tif"),
    "own names": frames_named("mouse7_s{P}_T{T}_ch{C}_plane{Z}.tif"),
    "NDTiff": Format(writers.ndtiff, crashes=False, states="size stamps"),
    "ScanImage": Format(writers.scanimage, "TZC", any_order=False, states="size stamps"),
    "Prairie View": Format(writers.bruker, "TZC", any_order=False, states="size"),
    "OME-TIFF": Format(writers.ome_files, states="size stamps"),
    "OME companion": Format(partial(writers.ome_files, companion=True), states="size stamps"),
    "ImageJ": Format(writers.imagej, "TZC", any_order=False, stops=False, states="size"),
    "HDF5": Format(writers.hdf5, crashes=False, states="size"),
    "OME-Zarr 0.4": Format(
        partial(writers.ome_zarr, version="0.4"), "TCZ", False, False, states="size interval"
    ),
    "OME-Zarr 0.5": Format(
        partial(writers.ome_zarr, version="0.5"), "TCZ", False, False, states="size interval"
    ),
    "_00002": stream(writers.numbered_pieces(lambda n: f"run_00001_{n + 1:05}.tif")),
    "_1": stream(writers.numbered_pieces(lambda n: f"run{f'_{n}' * bool(n)}.tif")),
    "part10": stream(writers.numbered_pieces(lambda n: f"run 2027-01-04 part{n + 8}.tif")),
    "_X2": stream(writers.andor_pieces(".tif", writers.paged)),
    "FITS": stream(writers.andor_pieces(".fits", writers.fits_piece), "interval"),
    "sif": stream(writers.andor_pieces(".sif", writers.sif_piece), "interval"),
}


def random_acquisition(rng, form):
    axes = "".join(rng.permutation(list(form.axes))) if form.any_order else form.axes
    longest = 24 if len(axes) == 1 else 3
    sizes = [rng.integers(2 if axis == "T" else 1, longest + 1) for axis in axes]
    planned = rng.integers(1, 60000, (*sizes, 16, 18), np.uint16)
    count = int(np.prod(sizes))
    saved_count = rng.integers(2, count + 1) if form.stops and rng.random() < 0.7 else count
    per_file = rng.integers(max(count // 5, 2), count + 2)
    return Acquisition(
        axes, planned, int(saved_count), int(per_file), form.crashes & (rng.random() < 0.4)
    )


@pytest.mark.parametrize("name", FORMATS)
def test_the_same_frames_come_back_on_the_same_axes(name, tmp_path, caplog):
    form = FORMATS[name]
    for seed in range(200 if THOROUGH else 8):
        one = random_acquisition(np.random.default_rng([seed, *name.encode()]), form)
        (folder := tmp_path / f"é {seed}").mkdir()
        path = form.write(folder, one)
        caplog.clear()
        with open_source(path) as source:
            check_frames(source.joined().timed(), one, form)
            if "unlabelled" in form.states:
                bursts = into_bursts(source, 2).views[0].numbers
                whole = one.frames[: one.saved_count // 2 * 2]
                assert np.array_equal(source.frames(bursts.ravel()), whole)
            elif Kind.PLANE in source.kinds:
                check_stacks(source, one)
        assert caplog.records == []


def check_frames(source, one, form):
    places = one.places[: one.saved_count]
    assert np.count_nonzero(source.numbers >= 0) == len(places)
    letters = {kind: letter for letter, kind in KINDS.items()} | {Kind.UNKNOWN: "T"}
    assert (Kind.UNKNOWN in source.kinds) == ("unlabelled" in form.states)
    axes = [letters[kind] for kind in source.kinds]
    numbers = np.array([source.numbers[tuple(place[axis] for axis in axes)] for place in places])
    assert np.array_equal(source.frames(numbers), one.frames[: len(places)])
    if "size" in form.states:
        assert source.pixel_um == pytest.approx(PIXEL_UM)
        assert source.step_um == STEP_UM or "Z" not in axes
    if "stamps" in form.states:
        assert np.allclose(source.times_s(numbers), PERIOD_S * np.arange(len(places)))
    if "interval" in form.states:
        assert np.allclose(source.times_s(numbers), [PERIOD_S * place["T"] for place in places])


def check_stacks(source, one):
    """Each position and channel gives just those of its stacks that have every plane."""
    stacks = {}
    for place, frame in zip(one.places[: one.saved_count], one.frames, strict=False):
        stacks.setdefault((place["P"], place["C"]), {}).setdefault(place["T"], []).append(frame)
    plane_count = max(len(stack) for times in stacks.values() for stack in times.values())
    expected = [
        [stack for stack in times.values() if len(stack) == plane_count]
        for _, times in sorted(stacks.items())
    ]
    cut = into_stacks(source)
    for view, whole in zip(cut.views, filter(None, expected), strict=True):
        assert view.numbers.shape == (len(whole), plane_count, 1)
        assert np.array_equal(source.frames(view.numbers.ravel()), np.concatenate(whole))
    used = sum(view.numbers.size for view in cut.views)
    assert any("left out" in note for note in cut.notes) or used == one.saved_count


def check_pairs(path, one, victim=None):
    """Every burst of two frames is one that was written, and if any is missing a note says so."""
    with open_source(path) as source:
        is_paired = Kind.CHANNEL in source.kinds  # the two channels follow each other
        cut = into_bursts(source, 2, source.kinds.index(Kind.CHANNEL) if is_paired else None)
        found = np.concatenate([view.numbers.reshape(-1, 2) for view in cut.views])
        for pair in map(cut.source.frames, found):
            assert (one.frames.reshape(6, 2, 16, 18) == pair).all(axis=(1, 2, 3)).any(), victim
        assert len(found) == 6 or (victim and cut.notes), victim


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # tifffile leaves a cut OME file open
@pytest.mark.parametrize("name", [name for name in FORMATS if "Zarr" not in name])
def test_a_file_that_is_cut_anywhere_never_gives_a_wrong_frame_or_loses_one_unsaid(name, tmp_path):
    form = FORMATS[name]
    for seed in range(200 if THOROUGH else 6):
        rng = np.random.default_rng([seed, *name.encode()])
        axes = "T" if len(form.axes) == 1 else form.axes[-3:]
        sizes = [12] if len(axes) == 1 else [3, 2, 2]
        one = Acquisition(axes, rng.integers(1, 60000, (*sizes, 16, 18), np.uint16), None, 5)
        (folder := tmp_path / str(seed)).mkdir()
        path = form.write(folder, one)
        if seed == 0:  # uncut, or a reader that refused everything would pass
            check_pairs(path, one)
        victim = rng.choice(sorted(file for file in folder.rglob("*") if file.is_file()))
        writers.cut_off(victim, rng.integers(1, victim.stat().st_size + 1))
        with suppress(InputError):
            check_pairs(path, one, victim)
    if name.startswith("OME"):
        gc.collect()
