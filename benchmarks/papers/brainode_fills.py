"""BrainODE's rivals at filling a series: three fitted curves, an RNN and a transformer. Also its `paper` preset."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.papers.protocol import choose, place
from bids_brainode.arrays import Floats
from bids_brainode.brainode.inference import reconstruct
from bids_brainode.brainode.layers import Config, position_encoding
from bids_brainode.brainode.model import BrainODE
from bids_brainode.brainode.segments import split_run
from bids_brainode.learning.devices import CPU
from bids_brainode.learning.loop import Schedule, fit

Fill = Callable[[Floats, Floats, Floats], Floats]  # (signals, times, query times) -> (queries, regions)
Window = tuple[Floats, Floats, Floats, Floats]  # the same three, and the truth at the queries
Draw = Callable[[np.random.Generator], Window]
LENGTH = 35  # steps that the RNN and the transformer read at once: 30 samples, and the paper's longest gap
BATCH, SAMPLED_REGIONS = 16, 8  # windows in one of their training steps, and regions of each if read apart
PATCH = 32  # neighbouring regions in a training step of the paper preset, to keep it cheap
EPOCHS = 5
BENDS = 2.0 ** np.arange(-2, 4)


def rmse(fill: Fill, windows: list[Window]) -> float:
    return float(np.sqrt(np.mean([np.mean((fill(*shown) - truth) ** 2) for *shown, truth in windows])))


@dataclass(frozen=True)
class Curve:
    """A least-squares fit to the `span` samples nearest to each query.

    The exponential is a + b exp(ct) and the logarithm a + b log(c ± t). Each region takes the best of twelve c.
    """

    kind: str
    span: int
    degree: int = 1

    def __str__(self) -> str:
        return f"{self.span} samples" + f", degree {self.degree}" * (self.kind == "polynomial")

    def __call__(self, signals: Floats, times: Floats, query_times: Floats) -> Floats:
        near = np.argsort(np.abs(times - query_times[:, None]))[:, : self.span]
        seconds = np.column_stack([query_times, times[near]])
        x = (seconds - seconds.min(1, keepdims=True)) / np.ptp(seconds, axis=1, keepdims=True)
        if self.kind == "polynomial":
            shapes = [x]
        else:
            bent = np.exp if self.kind == "exponential" else np.log1p
            shapes = [bent(bend * side) for bend in BENDS for side in (x, 1 - x)]
        bases = np.array(shapes)[..., None] ** np.arange(self.degree + 1)
        fitted = bases @ (np.linalg.pinv(bases[:, :, 1:]) @ signals[near])  # (shapes, queries, 1 + span, regions)
        best = np.square(fitted[:, :, 1:] - signals[near]).sum(2).argmin(0)
        return np.take_along_axis(fitted[:, :, 0], best[None], 0)[0]


CUBIC = Curve("polynomial", 8, 3)
SPANS = (4, 6, 8, 16, 30)
CURVES = {
    "polynomial": [Curve("polynomial", span, degree) for span in SPANS for degree in (1, 2, 3, 5) if degree < span],
    **{kind: [Curve(kind, span) for span in (3, *SPANS)] for kind in ("exponential", "logarithmic")},
}


def standardised(window: Window) -> Window:
    """Centre and scale each region on its shown samples, as `reconstruct` does."""
    signals, times, query_times, truth = window
    centre, scale = signals.mean(0), signals.std(0)
    return (signals - centre) / scale, times, query_times, (truth - centre) / scale


def on_grid(values: Floats, times: Floats, grid: Floats) -> Tensor:
    """The `values` at their places in `grid`, which is lengthened to at least LENGTH, and NaN elsewhere."""
    placed = np.full((max(len(grid), LENGTH), values.shape[1]), np.nan, np.float32)
    placed[np.searchsorted(grid, times)] = values
    return torch.from_numpy(placed)


@dataclass(frozen=True)
class Setting:
    """With `joint`, each step holds all regions. Otherwise each region is read apart, with shared weights."""

    joint: bool
    width: int
    rate: float

    def __str__(self) -> str:
        return f"regions {'together' if self.joint else 'apart'}, width {self.width}, rate {self.rate:g}"


class GridNetwork(nn.Module):
    """Fills missing steps of a regular grid, so it cannot read between samples. It is told which steps are missing."""

    def __init__(self, regions: int, setting: Setting) -> None:
        super().__init__()
        self.joint, channels = setting.joint, regions if setting.joint else 1
        self.embed, self.readout = nn.Linear(channels + 1, setting.width), nn.Linear(setting.width, channels)

    def encode(self, steps: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, windows: Tensor) -> Tensor:
        """Predict all of (windows, LENGTH, regions), in which missing steps are NaN."""
        series = windows if self.joint else windows.mT.reshape(-1, LENGTH, 1)
        filled = self.readout(self.encode(self.embed(torch.cat([series.nan_to_num(), series[..., :1].isnan()], -1))))
        return filled if self.joint else filled.reshape(len(windows), -1, LENGTH).mT

    def loss(self, draw: Draw, rng: np.random.Generator) -> Tensor:
        """The squared error of the hidden steps alone."""
        pairs = []
        for signals, times, query_times, truth in (draw(rng) for _ in range(BATCH)):
            used = slice(None) if self.joint else rng.permutation(signals.shape[1])[:SAMPLED_REGIONS]
            signals, _, _, truth = standardised((signals[:, used], times, query_times, truth[:, used]))
            grid = np.union1d(times, query_times)
            first = rng.integers(max(len(grid) - LENGTH, 0) + 1)
            pair = torch.stack([on_grid(signals, times, grid), on_grid(truth, query_times, grid)])
            pairs.append(pair[:, first : first + LENGTH])
        shown, hidden = torch.stack(pairs, 1)
        return (self(shown) - hidden)[~hidden.isnan()].square().mean()

    @torch.no_grad()
    def fill(self, signals: Floats, times: Floats, query_times: Floats) -> Floats:
        """A long run is read in overlapping windows, and each query near the middle of one."""
        centre, scale, grid = signals.mean(0), signals.std(0), np.union1d(times, query_times)
        shown, rows, hop = on_grid((signals - centre) / scale, times, grid), np.searchsorted(grid, query_times), 17
        first = (rows // hop * hop - (LENGTH - hop) // 2).clip(0, len(shown) - LENGTH)
        starts, window = np.unique(first, return_inverse=True)
        return centre + scale * self(shown[starts[:, None] + np.arange(LENGTH)]).numpy()[window, rows - first]


class Recurrent(GridNetwork):
    """A bidirectional GRU."""

    def __init__(self, regions: int, setting: Setting) -> None:
        super().__init__(regions, setting)
        self.gru = nn.GRU(setting.width, setting.width // 2, batch_first=True, bidirectional=True)

    def encode(self, steps: Tensor) -> Tensor:
        return self.gru(steps)[0]


class SeriesTransformer(GridNetwork):
    """Zerveas et al. (2021): two encoder layers over the steps, with learned positions. Layer norm, not batch norm."""

    def __init__(self, regions: int, setting: Setting) -> None:
        super().__init__(regions, setting)
        width = setting.width
        self.positions = nn.Parameter(position_encoding(torch.arange(float(LENGTH)), width))
        layers = (nn.TransformerEncoderLayer(width, 4, 2 * width, 0, "gelu", batch_first=True) for _ in range(2))
        self.layers = nn.Sequential(*layers)

    def encode(self, steps: Tensor) -> Tensor:
        return self.layers(steps + self.positions)


GRID_NETWORKS = {"RNN": Recurrent, "TST": SeriesTransformer}
SETTINGS = [Setting(False, 32, 3e-3), Setting(True, 128, 1e-3), Setting(False, 32, 1e-2), Setting(True, 128, 3e-3)]
PRESET_RATES = [3e-3, 1e-2, 1e-3]


class Preset(nn.Module):
    """A BrainODE that is trained as in the paper: it also reproduces the samples that it is shown."""

    def __init__(self, config: Config, centres: Floats) -> None:
        super().__init__()
        self.model, self.centres = BrainODE(config), centres

    def loss(self, draw: Draw, rng: np.random.Generator) -> Tensor:
        patch = np.argsort(np.linalg.norm(self.centres - rng.choice(self.centres), axis=1))[:PATCH]
        signals, times, query_times, truth = standardised(draw(rng))
        shown = signals[:, patch], times, np.append(times, query_times), self.centres[patch]
        segment, queries, _ = next(split_run(*shown, CPU))
        prediction = self.model(self.model.prepare(segment, queries))
        error = (prediction.mean - queries.new_tensor(np.vstack([signals, truth])[:, patch])).square().mean()
        return error + self.model.config.kl_weight * prediction.divergence

    def fill(self, signals: Floats, times: Floats, query_times: Floats) -> Floats:
        return reconstruct(signals, times, query_times, self.centres, model=self.model).mean


def default_fill(centres: Floats | None) -> Fill:
    """The app's model, with its bundled weights."""
    return lambda signals, times, query_times: reconstruct(signals, times, query_times, centres).mean


@dataclass(frozen=True)
class Task:
    """A way to `draw` training windows, and the `validation` windows on which settings and epochs are chosen."""

    name: str
    draw: Draw
    validation: list[Window]
    work: Path
    steps: int
    tries: int | None = None

    def train(self, name: str, build: Callable[[], GridNetwork | Preset], rate: float, seed: int) -> tuple[Fill, float]:
        """The trained network's fill, and its validation error."""
        torch.manual_seed(seed)
        network = build()
        steps = self.steps * (3 if isinstance(network, Preset) else 1)  # its steps hold one window each
        error = fit(
            network,
            partial(network.loss, self.draw),
            partial(rmse, network.fill, self.validation),
            Schedule(EPOCHS, seed=seed),
            place(self.work, self.name, name, rate, steps, seed),
            steps_per_epoch=-(-steps // EPOCHS),
            learning_rate=rate,
        )
        return network.fill, error

    def curve(self, kind: str) -> Curve:
        return choose(f"{self.name}, {kind}", CURVES[kind], lambda curve: rmse(curve, self.validation))

    def grid_network(self, name: str, seeds: int) -> list[Fill]:
        """A fill for each seed, with the setting that does best with the first."""

        def train(setting: Setting, seed: int = 0) -> tuple[Fill, float]:
            build = partial(GRID_NETWORKS[name], self.validation[0][0].shape[1], setting)
            return self.train(f"{name} {setting}", build, setting.rate, seed)

        best = choose(f"{self.name}, {name}", SETTINGS[: self.tries], lambda setting: train(setting)[1])
        return [train(best, seed)[0] for seed in range(seeds)]

    def presets(self, configs: dict[str, Config], centres: Floats, seeds: int) -> dict[str, list[Fill]]:
        """A fill for each config and seed, with the learning rate that suits the first config."""

        def train(name: str, rate: float, seed: int = 0) -> tuple[Fill, float]:
            return self.train(name, partial(Preset, configs[name], centres), rate, seed)

        first = next(iter(configs))
        best = choose(f"{self.name}, {first}", PRESET_RATES[: self.tries], lambda rate: train(first, rate)[1])
        return {name: [train(name, best, seed)[0] for seed in range(seeds)] for name in configs}
