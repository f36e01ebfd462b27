"""Made-up inputs of realistic size. Each is written once, and kept for the next time."""

import json

import nibabel as nib
import numpy as np
import pandas as pd
from isal import igzip
from nibabel.cifti2 import BrainModelAxis, LabelAxis, SeriesAxis
from nilearn.image import resample_img
from scipy.ndimage import binary_dilation

from bids_brainode.outputs.numbers import as_lines
from bids_brainode.simulation.series import confounds_table, contaminate, network_signals

TR = 2.0
RUN = "sub-01/func/sub-01_task-rest"
IN_MNI = f"{RUN}_space-MNI152NLin2009cAsym"
MASK, CONFOUNDS = f"{IN_MNI}_desc-brain_mask.nii.gz", f"{RUN}_desc-confounds_timeseries.tsv"


def _noisy_signals(root, sidecar, regions, volumes, rng):
    """Also writes their confounds, which censor a fifth of the volumes."""
    (root / RUN).parent.mkdir(parents=True, exist_ok=True)
    (root / sidecar).write_text(json.dumps({"RepetitionTime": TR}))
    confounds = confounds_table(volumes, TR, volumes // 10, rng)
    confounds.to_csv(root / CONFOUNDS, sep="\t", index=False, na_rep="n/a")
    return contaminate(network_signals(np.arange(regions) % 7, volumes, TR, rng), confounds, rng).astype(np.float32)


def write_image(root, atlas, volumes, voxel_mm, extension=".nii.gz"):
    """A run on fMRIPrep's MNI grid, with noise in every voxel. Returns the image."""
    bold, rng = root / f"{IN_MNI}_desc-preproc_bold{extension}", np.random.default_rng(0)
    if (root / MASK).exists():
        return bold
    shape = tuple(np.array([194, 230, 194]) // voxel_mm)
    affine = nib.affines.from_matvec(voxel_mm * np.eye(3), (-96.5, -132.5, -78.5))
    labels = resample_img(atlas, affine, shape, "nearest").get_fdata().round().astype(int)
    signals = _noisy_signals(root, f"{IN_MNI}_desc-preproc_bold.json", labels.max() + 1, volumes, rng)
    header = nib.Nifti1Image(np.zeros((1, 1, 1, 1), np.float32), affine).header
    header.set_data_shape((*shape, volumes))
    header.set_data_offset(352)
    flat, noise = labels.ravel("F"), rng.normal(1000, 20, labels.size + volumes).astype(np.float32)
    with igzip.open(bold, "wb", compresslevel=1) if extension == ".nii.gz" else bold.open("wb") as stream:
        stream.write(header.binaryblock + bytes(4))
        for volume, means in enumerate(signals):
            stream.write((10 * means[flat] + noise[volume : volume + flat.size]).tobytes())
    nib.Nifti1Image(binary_dilation(labels > 0, iterations=3).astype(np.uint8), affine).to_filename(root / MASK)
    return bold


def write_cifti(root, volumes, grayordinates, regions):
    """A run on a surface. Returns its atlas."""
    atlas, stem = root / "atlas-Surface_dseg.dlabel.nii", f"{RUN}_space-fsLR_den-91k_bold"
    if atlas.exists():
        return atlas
    rng, half = np.random.default_rng(0), grayordinates // 2
    left, right = (BrainModelAxis.from_surface(np.arange(half), half, f"Cortex{side}") for side in ("Left", "Right"))
    labels = np.arange(2 * half) * regions // (2 * half)
    values = 10 * _noisy_signals(root, f"{stem}.json", regions, volumes, rng)[:, labels]
    values += 1000 + 20 * rng.standard_normal(values.shape, np.float32)
    nib.Cifti2Image(values, (SeriesAxis(0, TR, volumes), left + right)).to_filename(root / f"{stem}.dtseries.nii")
    names = {number: (f"parcel{number}", (0, 0, 0, 1)) for number in range(1, regions + 1)}
    nib.Cifti2Image(np.float32(labels[None] + 1), (LabelAxis(["map"], [names]), left + right)).to_filename(atlas)
    return atlas


def write_series(root, people, regions, sessions=lambda person: [""], untidy=False):
    """Runs of 200 volumes, a tenth of them missing. Half of the people are patients, at four sites.

    In an `untidy` study people come in families of three, and a third of the runs lack some of ten regions.
    """
    rng, names = np.random.default_rng(0), [f"sub-{number:04d}" for number in range(people)]
    if (root / "participants.tsv").exists():
        return
    header = "\t".join(f"r{region}" for region in range(regions)).encode()
    for number, name in enumerate(names):
        for session in sessions(number):
            stem = "_".join(filter(None, [name, session, "task-rest_atlas-Made_timeseries.tsv"]))
            (root / name / session / "func").mkdir(parents=True, exist_ok=True)
            signals = network_signals(np.arange(regions) % 7, 200, TR, rng)
            signals[rng.random(len(signals)) < 0.1] = np.nan
            if untidy and rng.random() < 1 / 3:
                signals[:, rng.choice(10, 2)] = np.nan
            (root / name / session / "func" / stem).write_bytes(b"\n".join([header, *as_lines(signals, 5), b""]))
    (root / "task-rest_timeseries.json").write_text(json.dumps({"RepetitionTime": TR}))
    atlas = pd.DataFrame(rng.uniform(-50, 50, (regions, 3)).round(), columns=list("xyz"))
    atlas = atlas.assign(index=atlas.index + 1, name="r" + atlas.index.astype(str), network=atlas.index % 7)
    atlas.assign(network="N" + atlas.network.astype(str)).to_csv(root / "atlas-Made_dseg.tsv", sep="\t", index=False)
    table = {
        "participant_id": names,
        "group": np.resize(["control", "patient"], people),
        "site": np.resize(np.repeat(list("ABCD"), 10), people),
        "age": rng.uniform(20, 60, people).round(),
        "sex": rng.choice(["F", "M"], people),
        "mean_fd": rng.uniform(0.05, 0.3, people).round(3),
    }
    if untidy:
        table["family_id"] = [f"F{number // 3}" for number in range(people)]
    pd.DataFrame(table).to_csv(root / "participants.tsv", sep="\t", index=False)
