import pytest
import torch

from bids_brainode.hyperbrain.model import MLPMixer, SetMixer, Time2Vec


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_set_mixer_ignores_order_but_not_content():
    mixer, members = SetMixer(8, 16), torch.randn(3, 6, 8)
    torch.testing.assert_close(mixer(members[:, torch.randperm(6)]), mixer(members))
    assert not torch.allclose(mixer(members[:, :5]), mixer(members), atol=0.01)


def test_set_mixer_ignores_padding():
    mixer, members = SetMixer(8, 16), torch.randn(6, 8)
    present = torch.tensor([True, False, True, True, False, True])
    torch.testing.assert_close(mixer(members, present), mixer(members[present]))
    assert not mixer(members, torch.zeros(6, dtype=torch.bool)).any()


def test_mlp_mixer_heeds_order():
    mixer, sequence = MLPMixer(3, 8, 16), torch.randn(3, 8)
    assert not torch.allclose(mixer(sequence.flip(0)), mixer(sequence), atol=0.01)


def test_time2vec_has_one_linear_term_and_periodic_ones():
    encoder = Time2Vec(2)
    period = 2 * torch.pi / encoder.angles.weight[1, 0].item()
    linear, periodic = encoder(torch.tensor([0, 0.25, 1]) * period).T.tolist()
    assert linear[2] - linear[0] == pytest.approx(4 * (linear[1] - linear[0]), abs=1e-5)
    assert periodic[2] == pytest.approx(periodic[0], abs=1e-5)
    assert periodic[0] ** 2 + periodic[1] ** 2 == pytest.approx(1, abs=1e-5)
