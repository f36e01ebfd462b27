"""What training minimises."""

import torch
from torch import Tensor

from bids_brainode.brainode.completion import correlation
from bids_brainode.brainode.evidence import Evidence
from bids_brainode.brainode.model import Prediction
from bids_brainode.signal.interpolation import Z_90


def sample_loss(prediction: Prediction, evidence: Evidence, truth: Tensor) -> Tensor:
    """Squared error relative to the first guess's variance. `truth` (queries, regions) is NaN where not scored."""
    scored = ~truth.isnan()
    # The floor keeps filtered runs, which are nearly free of error, from dominating.
    variance = evidence.sd[scored].square().mean().clamp(min=0.1)
    return (prediction.mean[scored] - truth[scored]).square().mean() / variance


def interval_loss(prediction: Prediction, evidence: Evidence, truth: Tensor) -> Tensor:
    """The pinball loss, which is least when 90 % of the errors lie within 1.645 SD, whatever their tails."""
    scored = ~truth.isnan()
    errors = (prediction.mean.detach() - truth)[scored].abs()
    excess = (errors - Z_90 * prediction.sd[scored]) / evidence.sd[scored].mean()
    return torch.maximum(0.9 * excess, -0.1 * excess).mean()


def connectome_loss(
    prediction: Prediction, evidence: Evidence, truth: Tensor, band_passed: Tensor, responses: Tensor
) -> Tensor:
    """Squared error of the band-passed connectome, relative to that of the first guess.

    `band_passed` (volumes, regions) is the whole run, and `responses` (volumes, queries) is the filter's response
    to each queried volume.
    """

    def connectome(series: Tensor) -> Tensor:
        return correlation(series - series.mean(0))

    def error(fill: Tensor) -> Tensor:
        filled = band_passed + responses @ (fill - truth).nan_to_num()
        return (connectome(filled) - connectome(band_passed)).square().mean()

    return error(prediction.mean) / (error(evidence.mean) + 1e-4)
