"""Anomalies simulated in a control's signals, from which the scorer learns."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.fft import dct, idct

from bids_brainode.arrays import Floats, Integers, Mask
from bids_brainode.normative.recording import Recording, standardise

# Each takes (samples, regions) signals, the chosen regions and a generator, and returns what those regions take on.
Source = Callable[[Floats, Integers, np.random.Generator], Floats]
LARGEST_GROUP = 20


def _surrogates(signals: Floats, count: int, rng: np.random.Generator) -> Floats:
    """`count` independent series with the spectra of random regions."""
    spectra = dct(signals[:, rng.integers(signals.shape[1], size=count)], axis=0)
    return standardise(idct(spectra * rng.choice([-1, 1], spectra.shape), axis=0))


def shared_drive(signals: Floats, members: Integers, rng: np.random.Generator) -> Floats:
    """A new signal that all members share."""
    return _surrogates(signals, 1, rng)


def opposed_drive(signals: Floats, members: Integers, rng: np.random.Generator) -> Floats:
    """A new signal that some members follow and others oppose."""
    return _surrogates(signals, 1, rng) * rng.choice([-1, 1], len(members))


def shared_bursts(signals: Floats, members: Integers, rng: np.random.Generator) -> Floats:
    """Brief events that all members share."""
    return standardise(_surrogates(signals, 1, rng).clip(min=0) ** 2)


def recruitment(signals: Floats, members: Integers, rng: np.random.Generator) -> Floats:
    """The members follow the activity of another part of the brain."""
    leader = signals[:, rng.integers(signals.shape[1])]
    network = np.argsort(-leader @ signals)[: rng.integers(1, 8)]
    return standardise(signals[:, network].mean(1, keepdims=True))


def disconnection(signals: Floats, members: Integers, rng: np.random.Generator) -> Floats:
    """Each member goes its own way."""
    return _surrogates(signals, len(members), rng)


def delay(signals: Floats, members: Integers, rng: np.random.Generator) -> Floats:
    """The members lag behind the rest, as under a slow blood supply."""
    return np.pad(signals[:, members], [(int(rng.integers(2, 5)), 0), (0, 0)], "reflect")[: len(signals)]


def synchrony(signals: Floats, members: Integers, rng: np.random.Generator) -> Floats:
    """The members follow their own mean too closely."""
    return standardise(signals[:, members].mean(1, keepdims=True))


KINDS: dict[Source, float] = {
    shared_drive: 0.3,
    opposed_drive: 0.06,
    shared_bursts: 0.1,
    recruitment: 0.12,
    disconnection: 0.24,
    delay: 0.08,
    synchrony: 0.1,
}
LOSSES = (disconnection, delay)


def plant_anomalies(recording: Recording, typical: Floats, rng: np.random.Generator) -> tuple[Recording, Integers]:
    """Alter 3-8 % of the covered regions, in a few groups. Also return each region's direction: 1, -1 or 0.

    Kind, size, strength and timing are drawn for each group. Some groups are scattered, and some are
    neighbours in the controls' `typical` (regions, regions) correlations.
    """
    covered = np.flatnonzero(recording.covered)
    original = recording.signals[:, covered]
    signals, directions = original.copy(), np.zeros(len(covered), int)
    wanted = rng.uniform(0.03, 0.08) * len(covered)
    largest = np.clip(len(covered) // 8, 2, LARGEST_GROUP)
    while np.count_nonzero(directions) < wanted:
        free = rng.permutation(np.flatnonzero(directions == 0))
        if rng.random() < 0.25:
            free = free[np.argsort(-typical[covered[free[0]], covered[free]])]
        members = free[: round(np.exp(rng.uniform(np.log(2), np.log(largest))))]
        kind = list(KINDS)[rng.choice(len(KINDS), p=list(KINDS.values()))]
        during = _draw_timing(recording, rng)
        # A brief anomaly must be stronger if there is to be anything to learn from it.
        share = rng.uniform(0.15, 0.55) / np.sqrt(during.mean()) * rng.uniform(0.8, 1.2, len(members))
        share = np.outer(during, share.clip(max=0.9))
        signals[:, members] = np.sqrt(1 - share) * original[:, members] + np.sqrt(share) * kind(original, members, rng)
        directions[members] = -1 if kind in LOSSES else 1
    signals = original + _as_if_cleaned(signals - original, original)
    planted, labels = recording.signals.copy(), np.zeros(len(recording.covered), int)
    planted[:, covered], labels[covered] = standardise(signals), directions
    return replace(recording, signals=planted), labels


def _draw_timing(recording: Recording, rng: np.random.Generator) -> Mask:
    samples = len(recording.signals)
    length = samples if rng.random() < 0.55 else int(np.ceil(rng.uniform(0.25, 0.8) * samples))
    since_onset = np.arange(samples) - rng.integers(samples - length + 1)
    return (since_onset >= 0) & (since_onset < length)


def _as_if_cleaned(change: Floats, signals: Floats) -> Floats:
    """Keep `change` to the time courses that `signals` have.

    A real anomaly passes through the filter and the nuisance regression. One that did not would be alone in
    what they removed, and the scorer would learn to look there.
    """
    spectra = dct(signals, axis=0)
    power = np.square(spectra).mean(1)
    band = power > 0.02 * power.mean()
    amplitude = np.sqrt(power[band, None])
    kept = dct(change, axis=0)[band] * amplitude / (amplitude**2 + 0.05 * power.mean())
    # With fewer regions than frequencies, what was regressed out leaves no trace.
    if signals.shape[1] >= band.sum():
        whitened = spectra[band] / amplitude
        gram = whitened @ whitened.T / signals.shape[1]
        kept = gram @ np.linalg.solve(gram + 0.03 * np.eye(len(gram)), kept)
    cleaned = np.zeros_like(change)
    cleaned[band] = kept * amplitude
    return idct(cleaned, axis=0)
