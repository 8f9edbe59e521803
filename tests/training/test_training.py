import itertools
import multiprocessing
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from typing import ClassVar

import numpy as np
import pytest
from scipy import ndimage

torch = pytest.importorskip("torch", reason="the train extra is not installed")

from deep2live import Reconstructor, VolumeReconstructor, networks  # noqa: E402
from deep2live.errors import InputError  # noqa: E402
from deep2live.physics.life import Life  # noqa: E402
from deep2live.physics.specimens import Stack  # noqa: E402
from deep2live.reconstruction.backends.onnx_cpu import Runner  # noqa: E402
from deep2live.reconstruction.features import features  # noqa: E402
from deep2live.reconstruction.front_end import FrontEnd  # noqa: E402
from deep2live.reconstruction.inputs import scale_frames  # noqa: E402
from deep2live.reconstruction.model_file import Model  # noqa: E402
from deep2live.simulation.evaluation import score  # noqa: E402
from deep2live.simulation.variety import Conditions  # noqa: E402
from deep2live.training import burst_lessons, trainer  # noqa: E402
from deep2live.training.batches import Batches  # noqa: E402
from deep2live.training.cuda_graphs import Replayed  # noqa: E402
from deep2live.training.export import import_checkpoint  # noqa: E402
from deep2live.training.job import train_model  # noqa: E402
from deep2live.training.lessons import stacked  # noqa: E402
from deep2live.training.losses import LOSSES  # noqa: E402
from deep2live.training.optimisers import Optimiser  # noqa: E402
from deep2live.training.recipe import Recipe  # noqa: E402
from deep2live.training.simulators import Simulators  # noqa: E402


@pytest.fixture(autouse=True)
def one_thread():
    """Beside another test, torch's threads would spend their time waiting for each other."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def maps_of(front_end, burst):
    return features(front_end, front_end.follow(front_end.survey(burst, np.arange(32)))).maps


@pytest.fixture
def conditions(experiment, monkeypatch):
    monkeypatch.setattr(trainer, "_VALIDATION_EXAMPLES", 6)
    return Conditions(["vessels"], (4, 4), (47, 47), experiment.calibration, life=Life())


def test_the_papers_network_has_its_published_size():
    sizes = [
        sum(p.numel() for p in networks.build(name, 32).parameters()) for name in ("paper", "plain")
    ]
    assert sizes[0] == 13_424_353
    assert sizes[0] - sizes[1] == sum(
        2 * w * (w // 16) + w // 16 + 2 * w for w in (256, 128, 64, 64)
    )


@pytest.mark.parametrize("name", LOSSES)
def test_each_loss_is_least_at_the_truth(name):
    torch.manual_seed(0)
    truth = torch.rand(2, 1, 16, 16) * (torch.rand(2, 1, 16, 16) > 0.5)
    for image in (0.8 * truth, 1.2 * truth, 100 * truth, truth - 0.1, 0 * truth):
        assert LOSSES[name](truth, truth) < LOSSES[name](image, truth) < np.inf


def test_mirrored_examples_are_what_a_mirrored_rig_gives(experiment, shot):
    def turned(turn):
        calibration = experiment.calibration
        front_end = FrontEnd(type(calibration)(turn(calibration.patterns), turn(calibration.dark)))
        return torch.from_numpy(maps_of(front_end, turn(shot.burst)))[None, [*range(12), 20]]

    class Always:
        def random(self):
            return 0

    mirrored, _ = burst_lessons.mirror(turned(lambda a: a), torch.zeros(1, 1, 2, 2), Always())
    expected = turned(lambda a: a[..., ::-1, ::-1].swapaxes(-1, -2).copy())
    assert (mirrored - expected).abs().max() < 0.05 * expected.abs().max()


@pytest.mark.slow
@pytest.mark.parametrize("motion_um", [0, 1.2])
def test_a_pool_shows_its_target_better_than_one_burst(conditions, motion_um, monkeypatch):
    network = networks.build("live", 24, Model.load().weights())
    dim = replace(conditions, peak_photons=(10, 10), life=Life(motion_um=motion_um))

    def examples(pooled_share):
        monkeypatch.setattr(burst_lessons, "_POOLED_SHARE", pooled_share)
        drawn = burst_lessons.BurstLessons(dim, False).simulate((96, 128), np.random.default_rng(1))
        maps, targets = (torch.tensor(np.array(part)).float() for part in zip(*drawn, strict=True))
        return maps, network(maps)[:, :1].detach(), targets

    def psnr_db(images, targets):
        return np.mean(
            [
                score(i[0].numpy(), t[0].numpy()).psnr_db
                for i, t in zip(images, targets, strict=True)
            ]
        )

    maps, images, targets = examples(1)
    assert psnr_db(images, targets) > psnr_db(*examples(0)[1:]) + 2
    assert (images * targets).sum() / targets.square().sum() == pytest.approx(1, abs=0.1)
    assert (maps[:, 18] < 0).all()  # more frames than one burst has
    assert ((maps[:, 23] > 0) == bool(motion_um)).all()


class Numbered:
    """Lessons of two sizes, whose examples can be told apart."""

    sizes: ClassVar = {(4, 4): 0.7, (8, 8): 0.3}

    def simulate(self, size, rng):
        return [(rng.random(1), np.zeros(size)) for _ in range(4)]

    def batch(self, examples, rng):
        return stacked(examples)


def test_batches_reuse_examples_as_often_as_asked():
    rng, lessons = np.random.default_rng(0), Numbered()
    batches = Batches(lessons, Simulators(lessons, 0, rng), 128, 5, torch.device("cpu"), rng)
    drawn = [batches.next() for _ in range(3000)]
    assert {tuple(targets.shape) for (_, targets), _ in drawn} == {(8, 4, 4), (2, 8, 8)}
    uses = torch.cat([inputs for (inputs, _), _ in drawn])
    made = sum(count for _, count in drawn)
    assert len(uses) / made == pytest.approx(5, rel=0.1)
    assert 0.7 * made < len(uses.unique()) <= made


@pytest.mark.slow
def test_workers_simulate_different_examples_and_end(conditions):
    lessons = burst_lessons.BurstLessons(conditions, False)
    with closing(Simulators(lessons, 1, np.random.default_rng(0))) as simulators:
        orders = [simulators.take((96, 128))[1] for _ in range(3)]
    assert len({target.tobytes() for order in orders for _, target in order}) == 12
    assert not multiprocessing.active_children()


def test_a_step_with_a_freak_gradient_leaves_the_weights_finite():
    network = networks.build("live", 24, Model.load().weights())
    optimiser = Optimiser(network, 1e-3, muon=True)
    for value in (1.0, np.nan, np.inf, 1.0):
        before = network.narrow[0].weight.clone()
        network(torch.full((1, 24, 16, 16), value)).sum().backward()
        optimiser.schedule(0.1)
        optimiser.step()
    assert all(weight.isfinite().all() for weight in network.parameters())
    assert not torch.equal(before, network.narrow[0].weight)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no NVIDIA GPU")
@pytest.mark.filterwarnings("ignore:.*capturable=True")
def test_replayed_steps_learn_what_plain_ones_do():
    def change_of_weights(wrap):
        network = networks.channels_last(networks.build("live", 24, Model.load().weights()).cuda())
        optimiser = Optimiser(network, 1e-4, muon=True)
        before = torch.cat([weight.detach().flatten() for weight in network.parameters()])

        def step(inputs, targets):
            (network(inputs) - targets).square().mean().backward()
            optimiser.step()

        take_step = wrap(step)
        torch.manual_seed(0)
        for index, side in enumerate([16, 32] * 8):
            optimiser.schedule(index / 16)
            take_step(torch.rand(2, 24, side, side).cuda(), torch.rand(2, 1, 1, 1).cuda())
        return torch.cat([weight.detach().flatten() for weight in network.parameters()]) - before

    plain, replayed = change_of_weights(lambda step: step), change_of_weights(Replayed)
    assert (replayed - plain).norm() < 0.1 * plain.norm()


@pytest.mark.slow
def test_an_interrupted_run_resumes_learns_and_records_itself(
    conditions, experiment, shot, tmp_path, monkeypatch
):
    monkeypatch.setattr(trainer, "_CHECKPOINT_EVERY_S", 0)
    # The rate follows the clock, so on a real one the result would depend on the PC's load.
    monkeypatch.setattr(trainer, "now_s", itertools.count(0, 0.1).__next__)
    path, recipe = (
        tmp_path / "model.onnx",
        Recipe(minutes=60, batch_px=20_000, learning_rate=0.02),
    )
    seen = []

    def interrupt(progress):
        seen.append((progress.steps, progress.validation_psnr_db, progress.seconds))
        if progress.steps == 24:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_model(path, recipe, conditions, on_step=interrupt)
    print([round(s[1], 2) for s in seen])
    assert np.mean([s[1] for s in seen[-6:]]) > seen[0][1] + 0.5
    with pytest.raises(InputError, match="other settings"):
        train_model(path, recipe.model_copy(update={"loss": "mse"}), conditions)
    with pytest.raises(InputError, match="other settings"):
        train_model(path, recipe, Conditions(["beads"], calibration=experiment.calibration))
    shortened = recipe.model_copy(update={"minutes": (seen[-1][2] + 0.01) / 60})
    train_model(path, shortened, conditions, on_step=interrupt)
    made_by = Model.load(path).info.made_by
    assert seen[24][0] == made_by["steps"] == 25
    assert made_by["conditions"]["specimens"] == ["vessels"]
    assert [file.name for file in tmp_path.iterdir()] == ["model.onnx"]
    assert b"site-packages" not in path.read_bytes()
    assert score(Reconstructor(experiment.calibration, path)(shot.burst), shot.truth).psnr_db > 20


def test_fine_tuning_starts_from_the_shipped_weights(conditions, experiment, shot, tmp_path):
    recipe = Recipe(minutes=0.001, batch_px=20_000, learning_rate=1e-5)
    train_model(tmp_path / "m.onnx", recipe, conditions, Model.load())
    maps = maps_of(FrontEnd(experiment.calibration), shot.burst)
    tuned, shipped = (  # in float32, because each has 8-bit ranges of its own
        Runner(model.in_float32(), maps.shape)(maps)[0]
        for model in (Model.load(tmp_path / "m.onnx"), Model.load())
    )
    assert 0 < abs(tuned - shipped).max() < 0.02 * shipped.max()
    assert (
        Model.load(tmp_path / "m.onnx").info.made_by["started_from_sha256"] == Model.load().sha256
    )


@pytest.mark.slow
@pytest.mark.thorough_after(0)
def test_torchrun_trains_in_two_processes(tmp_path):
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
    ]
    options = [
        "-m",
        "deep2live",
        "train",
        "-o",
        tmp_path / "m.onnx",
        "--minutes=0.02",
        "--batch-px=9000",
    ]
    subprocess.run([*launch, *options], check=True, capture_output=True)
    assert Model.load(tmp_path / "m.onnx").info.made_by["processes"] == 2


@pytest.mark.slow
def test_an_authors_checkpoint_runs_as_it_does_in_torch(experiment, shot, tmp_path):
    torch.manual_seed(1)
    network = networks.build("paper", 32)
    frames, peak = scale_frames(shot.burst, experiment.calibration.dark)
    with torch.no_grad():
        for _ in range(20):  # gives batch norm statistics worth carrying over
            network(torch.from_numpy(frames[None, :, :32, :32]))
        network.head.bias += 0.5
        expected = network.eval()(torch.from_numpy(frames)[None])[0, 0].numpy() * peak
    # As theirs: saved through DataParallel, under other names, with linear channel gates.
    state = {
        f"module.layer{index}": tensor.flatten(1)
        if tensor.ndim == 4 and ("squeeze" in name or "excite" in name)
        else tensor
        for index, (name, tensor) in enumerate(network.state_dict().items())
    }
    torch.save(state, tmp_path / "best.pth")
    import_checkpoint(tmp_path / "best.pth", tmp_path / "paper.onnx")
    image = Reconstructor(experiment.calibration, tmp_path / "paper.onnx", "onnxruntime")(
        shot.burst
    )
    assert abs(image - expected).max() < 1e-3 * np.ptp(expected)

    model = Model.load(tmp_path / "paper.onnx")
    rebuilt = networks.build("paper", 32, model.weights())  # as the torch back end does
    assert torch.equal(rebuilt.encoder[2][1].running_var, network.encoder[2][1].running_var)
    pytest.importorskip("tensorrt_rtx", reason="the gpu extra is not installed")
    from deep2live.reconstruction.backends.tensor_rt_engine import build_engine

    assert len(build_engine(model, frames.shape, 86)) > 20e6


def test_the_volume_papers_network_is_as_published():
    with torch.device("meta"):
        network = networks.build("volume-paper", 1)
    convolutions = [m for m in network.modules() if isinstance(m, torch.nn.Conv3d)][:-1]
    widths = [64, 128, 256, 512, 1024, 512, 256, 128, 64]
    assert [m.out_channels for m in convolutions] == list(np.repeat(widths, 2))
    assert {m.kernel_size for m in convolutions} == {(3, 3, 3)}
    recipe = Recipe.usual("volume-paper")
    assert (recipe.loss, recipe.learning_rate, recipe.cube) == ("mse", 1e-4, (64, 128, 128))


@pytest.mark.slow
@pytest.mark.thorough_after(1)
@pytest.mark.parametrize("architecture", ["volume", "volume-paper"])
def test_a_volume_network_trains_on_a_users_stack_and_runs(architecture, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "_VALIDATION_EXAMPLES", 2)
    voxels = ndimage.gaussian_filter(np.random.default_rng(0).random((30, 80, 80)) ** 200, 1.5)
    conditions = Conditions([Stack((voxels / voxels.max()).astype("f4"), 0.25)], (0, 2), (50, 50))
    recipe = Recipe.usual(architecture, minutes=0.001, batch_px=1, cube=(16, 16, 32))
    assert train_model(tmp_path / "m.onnx", recipe, conditions).steps >= 1

    reconstruct = VolumeReconstructor(tmp_path / "m.onnx", "onnxruntime")
    stack = np.random.default_rng(1).poisson(500 * voxels[:13, :30, :41]) + 100
    result = reconstruct(stack)
    info = reconstruct.model.info  # as the torch back end builds it
    network = networks.build(architecture, info.input_channels, reconstruct.model.weights()).eval()
    reconstruct._network = lambda _: lambda x: network(torch.tensor(x)[None])[0].detach().numpy()
    assert np.ptp(result) > 0
    assert np.allclose(reconstruct(stack), result, atol=1e-3 * result.max())


def test_a_checkpoint_cannot_run_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    torch.save({"weight": Payload()}, tmp_path / "bad.pth")
    with pytest.raises(InputError, match="not a state dict"):
        import_checkpoint(tmp_path / "bad.pth", tmp_path / "m.onnx")
    assert not (tmp_path / "ran").exists()
