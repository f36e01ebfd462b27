"""One run, as the participant level stores it and as the models receive it."""

from dataclasses import dataclass

from bids_brainode.arrays import Floats


@dataclass(frozen=True)
class Scan:
    """A run before and after reconstruction. A region that is not covered is NaN throughout.

    Attributes
    ----------
    person
        Whose run it is, so that nobody falls on both sides of a split.
    denoised : (volumes, regions)
        Unfiltered, and NaN where flagged.
    acquired : (volumes,)
        When each volume was acquired, in seconds.
    signals : (samples, regions)
        Filled and band-passed.
    times : (samples,)
        The regular grid of `signals`, in seconds.
    measured : (samples,)
        The share of each sample that was measured, not reconstructed.
    coordinates : (regions, 3) or None
        Region centres in MNI millimetres.
    """

    person: str
    denoised: Floats
    acquired: Floats
    signals: Floats
    times: Floats
    measured: Floats
    coordinates: Floats | None = None
