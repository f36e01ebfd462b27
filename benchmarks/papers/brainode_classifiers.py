"""The four networks of BrainODE's Table 1, narrowed to train on one core, and how they are trained."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from bids_brainode.arrays import Floats, Mask
from bids_brainode.learning.loop import Schedule, fit
from bids_brainode.stats.prediction import auc

BATCH = 16
NODE_OUTPUTS = 8  # what each region or cluster hands to the dense layers
STRIDE = 8  # volumes in each step of FBNetGen's GRU


def dense(*sizes: int, slope: float = 0.01, dropout: float = 0.0) -> nn.Sequential:
    """Hidden layers of these sizes, and one logit."""
    hidden = [(nn.Linear(*pair), nn.LeakyReLU(slope), nn.Dropout(dropout)) for pair in pairwise(sizes)]
    return nn.Sequential(nn.Flatten(), *sum(hidden, ()), nn.Linear(sizes[-1], 1), nn.Flatten(0))


class Classifier(nn.Module):
    """Gives logits from connectomes (people, regions, regions) and series (people, regions, volumes)."""

    def loss(self, connectomes: Tensor, series: Tensor, patient: Tensor) -> Tensor:
        return nn.functional.binary_cross_entropy_with_logits(self(connectomes, series), patient)


class EdgeToEdge(nn.Module):
    """BrainNetCNN's cross-shaped filter: an edge becomes a weighted sum of all edges at either of its ends."""

    def __init__(self, regions: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.row, self.column = (nn.Linear(inputs * regions, outputs, bias=bias) for bias in (True, False))

    def forward(self, edges: Tensor) -> Tensor:
        """From (people, regions, inputs, regions) to (people, regions, outputs, regions)."""
        columns = self.column.weight @ edges.flatten(1, 2)
        return self.row(edges.flatten(2))[..., None] + columns[:, None]


class BrainNetCNN(Classifier):
    """Kawahara et al. (2017): two edge-to-edge layers, edge-to-node, node-to-graph, and dense layers."""

    def __init__(self, regions: int, width: int) -> None:
        super().__init__()
        leak = nn.LeakyReLU(0.33, inplace=True)
        self.edges = nn.Sequential(EdgeToEdge(regions, 1, width), leak, EdgeToEdge(regions, width, width), leak)
        self.nodes = nn.Sequential(nn.Flatten(2), nn.Linear(width * regions, NODE_OUTPUTS), nn.LeakyReLU(0.33))
        self.head = dense(regions * NODE_OUTPUTS, 256, 128, 30, slope=0.33, dropout=0.5)

    def forward(self, connectomes: Tensor, series: Tensor) -> Tensor:
        return self.head(self.nodes(self.edges(connectomes[:, :, None])))


class FBNetGen(Classifier):
    """Kan et al. (MIDL 2022): a GRU draws a graph from the series, over which the connectome's rows are convolved."""

    def __init__(self, regions: int, width: int) -> None:
        super().__init__()
        self.gru = nn.GRU(STRIDE, STRIDE, batch_first=True, bidirectional=True)
        self.embed = nn.Linear(2 * STRIDE, 8)
        sizes = (regions, width, width, NODE_OUTPUTS)
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(sizes))
        self.head = nn.Sequential(
            nn.Flatten(), nn.BatchNorm1d(regions * NODE_OUTPUTS), dense(regions * NODE_OUTPUTS, 256, 32, slope=0.2)
        )

    def graph(self, series: Tensor) -> Tensor:
        last = self.gru(series.flatten(0, 1).unflatten(1, (-1, STRIDE)))[1]
        memberships = self.embed(torch.cat(last.unbind(), 1)).softmax(1).unflatten(0, series.shape[:2])
        return memberships @ memberships.mT

    def classify(self, nodes: Tensor, graph: Tensor) -> Tensor:
        degrees = graph.sum(2, keepdim=True)
        for layer in self.layers:
            # The graph starts out nearly uniform, and without the node's own term would make all regions alike.
            own = layer(nodes)
            nodes = nn.functional.leaky_relu(own + graph @ own / degrees, 0.2)
        return self.head(nodes)

    def forward(self, connectomes: Tensor, series: Tensor) -> Tensor:
        return self.classify(connectomes, self.graph(series))

    def loss(self, connectomes: Tensor, series: Tensor, patient: Tensor) -> Tensor:
        """Also asks for graphs that are sparse, alike within a group, and unlike between groups."""
        graph, shares = self.graph(series), torch.stack([patient, 1 - patient])
        means = shares @ graph.flatten(1) / shares.sum(1, keepdim=True).clamp(min=1e-6)
        within, between = (graph.flatten(1) - shares.T @ means).square().mean(), means.diff(dim=0).square().mean()
        error = nn.functional.binary_cross_entropy_with_logits(self.classify(connectomes, graph), patient)
        return error + within - between + 1e-4 * graph.mean()


class Transformer(Classifier):
    """Two layers of attention between regions, each described by its row of the connectome.

    The plain transformer concatenates the regions. With `clusters`, this is the Brain Network Transformer (Kan et al.,
    NeurIPS 2022), which first pools them softly around fixed orthonormal centres.
    """

    centres: Tensor

    def __init__(self, regions: int, width: int, clusters: int = 0) -> None:
        super().__init__()
        layers = (nn.TransformerEncoderLayer(width, 2, 2 * width, dropout=0, batch_first=True) for _ in range(2))
        self.encoder = nn.Sequential(nn.Linear(regions, width), *layers)
        self.register_buffer("centres", torch.linalg.qr(torch.randn(width, clusters)).Q.contiguous())
        self.head = nn.Sequential(
            nn.Linear(width, NODE_OUTPUTS), nn.LeakyReLU(), dense((clusters or regions) * NODE_OUTPUTS, 256, 32)
        )

    def forward(self, connectomes: Tensor, series: Tensor) -> Tensor:
        nodes = self.encoder(connectomes)
        return self.head((nodes @ self.centres).softmax(2).mT @ nodes if self.centres.numel() else nodes)


@dataclass(frozen=True)
class Setting:
    """`standardise` gives each edge a mean of 0 and an SD of 1 in the training people."""

    width: int
    rate: float
    standardise: bool

    def __str__(self) -> str:
        return f"width {self.width}, rate {self.rate:g}, {'standardised' if self.standardise else 'plain'} r"


NETWORKS: dict[str, Callable[[int, int], Classifier]] = {
    "BrainNetCNN": BrainNetCNN,
    "FBNetGen": FBNetGen,
    "transformer": Transformer,
    "BNT": lambda regions, width: Transformer(regions, width, clusters=width // 2),
}
NARROW = [(rate, standardise) for rate in (1e-3, 3e-4) for standardise in (True, False)]
SETTINGS = {
    name: [Setting(width, *rest) for rest in NARROW] + [Setting(*other) for other in others]
    for name, width, others in [
        ("BrainNetCNN", 4, [(4, 1e-4, True), (8, 3e-4, True)]),
        ("FBNetGen", 32, [(64, 3e-3, True), (64, 3e-3, False)]),
        ("transformer", 32, [(64, 1e-3, True), (64, 3e-4, False)]),
        ("BNT", 32, [(64, 1e-3, True), (64, 3e-4, False), (200, 1e-4, False)]),
    ]
}


@dataclass(frozen=True)
class People:
    """What the classifiers read, with each person's group and split."""

    connectomes: Floats
    series: Floats
    patient: Mask
    split: np.ndarray


def classify(name: str, setting: Setting, people: People, schedule: Schedule, checkpoint: Path) -> Floats:
    """Everyone's logit, after training with mixup up to the epoch with the best validation AUC."""
    train, validation = (np.flatnonzero(people.split == split) for split in ("train", "validation"))
    connectomes, series, patient = (
        torch.tensor(values, dtype=torch.float32) for values in (people.connectomes, people.series, people.patient)
    )
    if setting.standardise:
        connectomes = (connectomes - connectomes[train].mean(0)) / connectomes[train].std(0).clamp(min=1e-3)
    torch.manual_seed(schedule.seed)
    network = NETWORKS[name](connectomes.shape[1], setting.width)

    def batch_loss(rng: np.random.Generator) -> Tensor:
        (one, other), share = rng.choice(train, (2, BATCH)), rng.random()
        return network.loss(*(values[one].lerp(values[other], share) for values in (connectomes, series, patient)))

    @torch.no_grad()
    def logits(rows: np.ndarray) -> Floats:
        return torch.cat([network(connectomes[own], series[own]) for own in torch.tensor(rows).split(BATCH)]).numpy()

    fit(
        network,
        batch_loss,
        lambda: -float(auc(patient[validation].numpy(), logits(validation))),
        schedule,
        checkpoint,
        steps_per_epoch=-(-len(train) // BATCH),
        learning_rate=setting.rate,
    )
    return logits(np.arange(len(patient)))
