import subprocess
import sys

import numpy as np
import onnx
import pytest

from deep2live import Reconstructor, VolumeReconstructor
from deep2live.errors import BackendError
from deep2live.physics import anatomy
from deep2live.reconstruction import backends
from deep2live.reconstruction.backends import onnx_cpu
from deep2live.reconstruction.backends.shuffles import with_quick_shuffles
from deep2live.reconstruction.model_file import SHIPPED_VOLUME_MODEL, Int8Range, Model, ModelInfo
from deep2live.simulation.evaluation import score

SHAPE = (24, 48, 64)


@pytest.fixture
def engines():
    pytest.importorskip("tensorrt_rtx", reason="the gpu extra is not installed")
    from deep2live.reconstruction.backends import tensor_rt_engine

    return tensor_rt_engine


@pytest.fixture
def fake_gpu(monkeypatch):
    """A GPU whose two back ends do what the test says."""

    def install(behaviours):
        real_open = backends._open

        def open_backend(name, model, shape):
            cpu = real_open(backends.CPU, model.in_float32(), shape)
            return behaviours[name](cpu) if name in behaviours else cpu

        monkeypatch.setattr(backends, "gpu_name", lambda: "Test Card")
        monkeypatch.setattr(backends.driver, "driver_version", lambda: "580.65")
        monkeypatch.setattr(backends, "_open", open_backend)

    return install


def missing(_):
    raise ImportError("no such module")


def wrong(cpu):
    return lambda inputs: 1.1 * cpu(inputs)


def test_tensorrt_is_the_default_on_a_gpu(fake_gpu):
    fake_gpu({})
    assert backends.choose(Model.load(), SHAPE)[1:] == ("tensorrt", "")


def test_a_wrong_result_falls_back_and_says_why(fake_gpu):
    fake_gpu({"tensorrt": wrong})
    choice = backends.choose(Model.load(), SHAPE)
    assert choice.name == "torch-cuda"
    assert "tensorrt differs from the CPU result by 10.0%" in choice.note


def test_a_wrong_image_is_not_hidden_by_a_right_uncertainty(fake_gpu):
    def wrong_image(cpu):
        return lambda inputs: cpu(inputs) * np.float32([1.05, 1])[:, None, None]

    fake_gpu({"tensorrt": wrong_image})
    assert "differs from the CPU result by 5.0%" in backends.choose(Model.load(), SHAPE).note


def test_an_unused_gpu_is_reported_with_each_reason(fake_gpu):
    fake_gpu({"tensorrt": missing, "torch-cuda": missing})
    choice = backends.choose(Model.load(), SHAPE)
    assert choice.name == "onnxruntime"
    assert all(
        part in choice.note for part in ("Test Card is not in use", "`gpu` extra", "CUDA build")
    )


@pytest.mark.parametrize("fault", [missing, wrong])
def test_a_named_back_end_is_never_swapped(fake_gpu, fault):
    fake_gpu({"tensorrt": fault})
    with pytest.raises(BackendError, match="tensorrt"):
        backends.choose(Model.load(), SHAPE, "tensorrt")


@pytest.mark.parametrize(
    "error",
    [
        OSError("[WinError 126] The specified module could not be found"),
        ImportError("DLL load failed while importing tensorrt_rtx"),
        AttributeError("function 'cuGetProcAddress_v2' not found"),
    ],
)
def test_a_library_that_does_not_load_falls_back_with_its_reason(monkeypatch, error):
    def import_module(name, real=backends.import_module):
        if not name.endswith("onnx_cpu"):
            raise error
        return real(name)

    monkeypatch.setattr(backends, "gpu_name", lambda: "Test Card")
    monkeypatch.setattr(backends, "import_module", import_module)
    choice = backends.choose(Model.load(), SHAPE)
    assert (choice.name, choice.note.count(str(error))) == ("onnxruntime", 2)


def test_an_old_driver_is_named_with_the_one_that_is_needed(engines, fake_gpu, monkeypatch):
    fake_gpu({})
    monkeypatch.setattr(backends.driver, "driver_version", lambda: "572.16")
    choice = backends.choose(Model.load(), SHAPE)
    assert choice.name == "torch-cuda"
    assert "needs NVIDIA driver 580 or newer, and this PC has 572.16" in choice.note


def test_a_gpu_back_end_without_a_gpu_is_refused(monkeypatch):
    monkeypatch.setattr(backends, "gpu_name", lambda: None)
    with pytest.raises(BackendError, match="needs an NVIDIA GPU"):
        backends.choose(Model.load(), SHAPE, "torch-cuda")


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("capability", [75, 86, 120])
def test_a_real_engine_is_built_once_and_cached(engines, capability, monkeypatch):
    plan = engines.cached_engine(Model.load(), SHAPE, "Test Card", capability)
    assert len(plan) > 500_000
    monkeypatch.setattr(engines, "build_engine", lambda *_: b"another")
    assert engines.cached_engine(Model.load(), SHAPE, "Test Card", capability) == plan
    assert engines.cached_engine(Model.load(), (24, 64, 64), "Test Card", capability) == b"another"


def test_the_fp16_graph_gives_the_same_image(engines, experiment, shot):
    reconstruct = Reconstructor(experiment.calibration, backend="onnxruntime")
    model = Model.load().in_float32()
    reconstruct._network = onnx_cpu.Runner(model, SHAPE)
    expected = reconstruct(shot.burst)
    halved = Model(engines.half_precision(model, SHAPE).SerializeToString(), model.info)
    reconstruct._network = onnx_cpu.Runner(halved, SHAPE)
    assert 0 < abs(reconstruct(shot.burst) - expected).max() < 0.01 * expected.max()


def test_eight_bits_cost_under_a_tenth_of_a_decibel(experiment):
    rounded, exact = (Reconstructor(experiment.calibration, backend="onnxruntime") for _ in "ab")
    exact._network = onnx_cpu.Runner(Model.load().in_float32(), SHAPE)
    shots = [next(experiment.fresh_specimens(kind, 3)) for kind in anatomy.KINDS]
    losses_db = [
        score(exact(s.burst), s.truth).psnr_db - score(rounded(s.burst), s.truth).psnr_db
        for s in shots
    ]
    assert all(losses_db)
    assert np.mean(losses_db) < 0.1


@pytest.mark.parametrize("sign", [1, -1])
def test_the_largest_products_in_eight_bits_do_not_saturate(sign):
    """A CPU without VNNI adds pairs of them in 16 bits, which weights of 8 full bits overflow."""
    proto = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 18]>
        one (float[1, 48, 8, 8] input) => (float[1, 48, 6, 6] image) {
            summed = Conv(input, weight, bias)
            image = Identity(summed)
        }""")
    for name, values in {"weight": np.full((48, 48, 3, 3), sign), "bias": np.zeros(48)}.items():
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(values), name))
    ranges = {"weight": Int8Range(input=(0, 1), output=(-500, 500))}
    info = ModelInfo(architecture="live", input_channels=48, made_by={}, int8_ranges=ranges)
    network = onnx_cpu.Runner(Model(proto.SerializeToString(), info), (48, 8, 8))
    assert network(np.ones((48, 8, 8), np.float32)) == pytest.approx(sign * 48 * 9, abs=2)


@pytest.mark.parametrize("shape", [SHAPE, (24, 8, 136)])
def test_the_quick_pixel_shuffle_changes_no_pixel(shape):
    model = Model.load().in_float32()
    graph = with_quick_shuffles(model.graph(), shape)
    assert "DepthToSpace" not in {node.op_type for node in graph.graph.node}
    probe = np.random.default_rng(0).random(shape, np.float32)
    quick = onnx_cpu.Runner(Model(graph.SerializeToString(), model.info), shape)
    assert np.array_equal(quick(probe), onnx_cpu.Runner(model, shape)(probe))


def test_the_volume_model_builds_and_holds_in_fp16(engines):
    model, shape = Model.load(SHIPPED_VOLUME_MODEL), (4, 16, 24, 32)
    assert len(engines.build_engine(model, shape, 86)) > 200_000
    halved = Model(engines.half_precision(model, shape).SerializeToString(), model.info)
    probe = np.random.default_rng(0).random(shape, np.float32)
    expected, result = (onnx_cpu.Runner(each, shape)(probe) for each in (model, halved))
    assert 0 < np.linalg.norm(result - expected) < 0.01 * np.linalg.norm(expected)


@pytest.mark.skipif(backends.gpu_name() is None, reason="no NVIDIA GPU")
@pytest.mark.parametrize("name", ["tensorrt", "torch-cuda"])
def test_a_gpu_gives_the_cpus_image(name, experiment, shot):
    expected = Reconstructor(experiment.calibration, backend="onnxruntime")(shot.burst)
    image = Reconstructor(experiment.calibration, backend=name)(shot.burst)
    assert np.abs(image - expected).max() < 0.02 * expected.max()
    expected, volume = (VolumeReconstructor(backend=b)(shot.burst) for b in ("onnxruntime", name))
    assert np.abs(volume - expected).max() < 0.02 * expected.max()


def test_imaging_loads_neither_torch_nor_qt_and_sends_no_telemetry():
    code = """
import os, sys
del os.environ["ORT_DISABLE_TELEMETRY"]
import deep2live
with deep2live.live(backend="onnxruntime", bursts=1) as run:
    run.wait()
print([*{"torch", "PySide6"} & set(sys.modules)], os.environ["ORT_DISABLE_TELEMETRY"])
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[] 1"
