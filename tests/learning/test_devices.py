"""The policy, on a made-up card. Only the last test needs a real one."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from torch.overrides import TorchFunctionMode

from bids_brainode import reconstruct
from bids_brainode.brainode import inference
from bids_brainode.errors import InputError
from bids_brainode.learning import devices, weights
from bids_brainode.learning.devices import CPU, CUDA, choose_device, shared_device, with_cpu_fallback
from bids_brainode.settings import BUNDLED
from bids_brainode.signal.filtering import band_pass
from bids_brainode.workflows import participant
from tests.studies import add_image, add_series, atlas_option, contents, document, made_up_series, table

OLD = RuntimeError("CUDA error: no kernel image is available for execution on the device\nCompile with...")
BUSY = RuntimeError("CUDA error: CUDA-capable device(s) is/are busy or unavailable")
CRAMPED = RuntimeError("cusolver error: CUSOLVER_STATUS_INTERNAL_ERROR, when calling `cusolverDnCreate(handle)`")
FULL = torch.cuda.OutOfMemoryError("CUDA out of memory.")


@pytest.fixture
def card(monkeypatch):
    """It computes on the CPU. `error` stops the probe, and `failing` maps a model to the error that stops it."""
    card = SimpleNamespace(total_memory=8 * 10**9, free=7e9, error=None, failing={}, probes=0)
    eye, loaded = torch.eye, weights._loaded

    def identity(*size, device=None, **options):
        card.probes += device == CUDA
        if device == CUDA and card.error:
            raise card.error
        return eye(*size, **options)

    def load(loader, path, digest, device):
        if device == CUDA and path.stem in card.failing:
            raise card.failing[path.stem]
        return loaded(loader, path, digest, CPU)

    answers = {
        "is_available": lambda: True,
        "mem_get_info": lambda: (card.free, card.total_memory),
        "get_device_properties": lambda _: card,
        "get_device_name": lambda _: "Toy",
        "set_per_process_memory_fraction": lambda _: None,
        "is_bf16_supported": lambda *_, **__: True,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, answer)
    monkeypatch.setattr(torch, "eye", identity)
    monkeypatch.setattr(weights, "_loaded", load)
    monkeypatch.setattr(devices, "_card", devices._Card())
    yield card
    devices._holds.cache_clear()


def failing_with(error):
    def work(device):
        if device == CUDA:
            raise error
        return "done"

    return work


def test_auto_takes_a_card_that_works_and_tries_it_once(card):
    assert [choose_device(request) for request in ("cpu", "auto", "cuda", "auto")] == [CPU, CUDA, CUDA, CUDA]
    assert card.probes == 1


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ({"error": OLD}, "no kernel image"),
        ({"error": BUSY}, "busy or unavailable"),
        ({"error": CRAMPED}, "CUSOLVER"),
        ({"free": 3e8}, "only 0.3 GB free"),
    ],
)
def test_a_card_that_does_not_work_is_passed_over_by_auto_and_stops_cuda(app, card, caplog, tmp_path, state, cause):
    vars(card).update(state)
    assert choose_device() == choose_device() == CPU and caplog.text.count(cause) == 1
    for level in ("participant", "group"):
        said = app(tmp_path / "in", tmp_path / "out", level, "--device", "cuda", code=2)
        assert cause in said and said.count("\n") == 1 and not list(tmp_path.iterdir())


@pytest.mark.parametrize("level", ["participant", "group"])
def test_cuda_without_a_card_fails_before_anything_is_read_or_written(app, monkeypatch, tmp_path, level):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert choose_device() == CPU
    assert "sees no CUDA device" in app(tmp_path / "in", tmp_path / "out", level, "--device", "cuda", code=2)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("error", "afterwards"), [(FULL, CUDA), (BUSY, CPU), (CRAMPED, CPU), (torch.cuda.DeferredCudaCallError("x"), CPU)]
)
def test_a_step_that_fails_on_the_card_runs_on_the_cpu(card, caplog, error, afterwards):
    assert with_cpu_fallback(failing_with(error), CUDA) == ("done", CPU) and str(error) in caplog.text
    assert with_cpu_fallback(lambda _: None, CUDA)[1] == choose_device() == afterwards


def test_other_errors_are_neither_hidden_nor_held_against_the_card(card):
    with pytest.raises(RuntimeError, match="size"):
        with_cpu_fallback(lambda _: torch.ones(2) @ torch.ones(3), CUDA)
    with pytest.raises(InputError):
        with_cpu_fallback(failing_with(InputError("too short")), CUDA)
    assert choose_device() == CUDA


@pytest.mark.usefixtures("app")
def test_a_small_card_cuts_the_workers_only_if_it_was_asked_for(card):
    card.total_memory = 4 * 10**9
    jobs = [SimpleNamespace(device=request, nprocs=16, verbose=0) for request in ("auto", "cuda")]
    assert [participant._workers(job) for job in jobs] == [16, 2]
    assert [shared_device("auto", workers) for workers in (16, 2)] == [CPU, CUDA]


def test_provenance_has_the_device_that_each_step_really_used(app, card, tmp_path):
    card.failing["hyperbrain"] = FULL
    add_series(tmp_path / "in")
    for device in ("auto", "cpu"):
        app(tmp_path / "in", tmp_path / device, "participant", "--device", device)
    expected = {"reconstruction": ["cuda (Toy)"], "scoring": ["cpu"]}
    assert document(tmp_path / "auto", "*_qc.json")["devices"] == expected
    assert document(tmp_path / "auto", "*_act.json")["Activities"][0]["Devices"] == expected
    assert contents(tmp_path / "auto", "*.tsv") == contents(tmp_path / "cpu", "*.tsv") != {}


class EmulatedTF32(TorchFunctionMode):
    """Cuts the factors of a product to 10 bits whenever a GPU would."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__ == "matmul" and torch.backends.cuda.matmul.fp32_precision == "tf32":
            args = [(each.view(torch.int32) & -8192).view(each.dtype) if each.itemsize == 4 else each for each in args]
        return function(*args, **kwargs or {})


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="PyTorch is older than 2.9")
@pytest.mark.parametrize(
    "switch_on",
    [
        lambda: torch.set_float32_matmul_precision("high"),
        lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", True),
        lambda: setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32"),
    ],
)
def test_a_callers_tf32_changes_no_fill_and_stays_on(monkeypatch, switch_on):
    signals, times = band_pass(made_up_series(volumes=100), 2.0), 2.0 * np.arange(100)
    signals[40:44] = np.nan
    model = inference.load_model(BUNDLED / "brainode.safetensors", CPU)
    exact = reconstruct(signals, times, times, model=model).mean
    with devices.full_precision(), EmulatedTF32():  # The first puts the setting back after the test.
        switch_on()
        with torch.autocast("cpu"):
            np.testing.assert_array_equal(reconstruct(signals, times, times, model=model).mean, exact)
        assert torch.backends.cuda.matmul.fp32_precision == "tf32"
        monkeypatch.setattr(torch, "set_float32_matmul_precision", lambda _: None)
        # Unguarded, the emulation must do harm, or the above shows nothing.
        with pytest.raises((AssertionError, torch.linalg.LinAlgError)):
            np.testing.assert_allclose(reconstruct(signals, times, times, model=model).mean, exact, atol=1e-3)
        monkeypatch.undo()


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
def test_cpu_and_gpu_agree(app, tmp_path):
    add_image(tmp_path / "in")
    for device in ("cpu", "cuda"):
        app(tmp_path / "in", tmp_path / device, "participant", *atlas_option(tmp_path), "--device", device)
    assert document(tmp_path / "cuda", "*_qc.json")["device"].startswith("cuda")
    connectomes = [table(tmp_path / device, "*reconstructed_relmat.tsv", index_col=0) for device in ("cpu", "cuda")]
    pd.testing.assert_frame_equal(*connectomes, atol=1e-3)
    scores = [table(tmp_path / device, "*regions_scores.tsv")["score"] for device in ("cpu", "cuda")]
    assert np.corrcoef(*scores)[0, 1] > 0.98
