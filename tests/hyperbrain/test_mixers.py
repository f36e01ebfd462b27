import numpy as np
import pytest
import torch

from bids_brainode.hyperbrain.model import LayerNorm, MLPMixer, SetMixer, Time2Vec
from bids_brainode.hyperbrain.walks import Packing


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_set_mixer_ignores_order_but_not_content():
    mixer, members = SetMixer(8, 16), torch.randn(8, 6)
    torch.testing.assert_close(mixer(members[:, torch.randperm(6)], [(6, 1)]), mixer(members, [(6, 1)]))
    assert not torch.allclose(mixer(members[:, :5], [(5, 1)]), mixer(members, [(6, 1)]), atol=0.01)


def test_packed_sets_are_pooled_as_each_would_be_alone():
    mixer, sizes, padded = SetMixer(8, 16), np.array([4, 3, 6, 3, 4]), torch.randn(8, 5, 6)
    packing = Packing(sizes)
    alone = torch.cat([mixer(padded[:, row, :size], [(size, 1)]) for row, size in enumerate(sizes)], dim=1)
    torch.testing.assert_close(mixer(padded[:, packing.rows, packing.slots], packing.blocks)[:, packing.places], alone)


def test_the_layer_norm_is_pytorchs():
    norm, values = LayerNorm(8), torch.randn(8, 5) + 3
    norm.load_state_dict({"weight": torch.randn(8), "bias": torch.randn(8)})
    torch.testing.assert_close(norm(values).T, torch.nn.LayerNorm.forward(norm, values.T))


def test_mlp_mixer_heeds_order():
    mixer, sequence = MLPMixer(3, 8, 16), torch.randn(8, 3, 1)
    assert not torch.allclose(mixer(sequence.flip(1)), mixer(sequence), atol=0.01)


def test_time2vec_has_one_linear_term_and_periodic_ones():
    encoder = Time2Vec(2)
    period = 2 * torch.pi / encoder.angles.weight[1, 0].item()
    linear, periodic = encoder(torch.tensor([0, 0.25, 1]) * period).tolist()
    assert linear[2] - linear[0] == pytest.approx(4 * (linear[1] - linear[0]), abs=1e-5)
    assert periodic[2] == pytest.approx(periodic[0], abs=1e-5)
    assert periodic[0] ** 2 + periodic[1] ** 2 == pytest.approx(1, abs=1e-5)
