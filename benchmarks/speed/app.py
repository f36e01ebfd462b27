"""Time and memory of the participant level, beside inflating the file and beside nilearn. Linux only.

python -m benchmarks.speed.app SCRATCH ATLAS [--cases image long series finding]

ATLAS is a label image such as Schaefer400. The `long` case writes 10 GB under SCRATCH; inputs are kept for next time.
"""

import argparse
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from isal import igzip
from nilearn.image import resample_img
from scipy.ndimage import binary_dilation

from bids_brainode.io.atlases import default_atlas, read_atlas
from bids_brainode.io.bold import region_means
from bids_brainode.io.dataset import index_files, open_dataset
from bids_brainode.settings import Settings
from bids_brainode.simulation.series import confounds_table, contaminate, network_signals

SHAPE, VOLUMES, TR = (97, 115, 97), 300, 2.0
AFFINE = nib.affines.from_matvec(2 * np.eye(3), (-96.5, -132.5, -78.5))
RUN = "sub-01/func/sub-01_task-rest"
BOLD, MASK = (f"{RUN}_space-MNI152NLin2009cAsym_desc-{kind}.nii.gz" for kind in ("preproc_bold", "brain_mask"))
NILEARN = """
import sys, pandas as pd
from nilearn import maskers, signal
bold, mask, confounds, atlas = sys.argv[1:]
means = maskers.NiftiLabelsMasker(atlas, mask_img=mask, standardize=None).fit_transform(bold)
table = pd.read_csv(confounds, sep="\\t").filter(regex="trans|rot|white|csf")
signal.clean(means, confounds=table, t_r=2, high_pass=0.01, low_pass=0.08, standardize=None)
"""


def write_image(root, atlas, repeats):
    """A run with noise in every voxel, as fMRIPrep's have, and a fifth of its volumes censored."""
    if (root / MASK).exists():
        return
    (root / RUN).parent.mkdir(parents=True, exist_ok=True)
    rng, volumes = np.random.default_rng(0), VOLUMES * repeats
    labels = resample_img(atlas, AFFINE, SHAPE, "nearest").get_fdata().round().astype(int)
    confounds = confounds_table(volumes, TR, volumes // 10, rng)
    confounds.to_csv(root / f"{RUN}_desc-confounds_timeseries.tsv", sep="\t", index=False, na_rep="n/a")
    signals = contaminate(network_signals(np.arange(labels.max() + 1) % 7, volumes, TR, rng), confounds, rng)
    header = nib.Nifti1Image(np.zeros((1, 1, 1, 1), np.float32), AFFINE).header
    header.set_data_shape((*SHAPE, volumes))
    header.set_data_offset(352)
    flat, noise = labels.ravel("F"), rng.normal(1000, 20, labels.size + volumes).astype(np.float32)
    with igzip.open(root / BOLD, "wb", compresslevel=1) as stream:
        stream.write(header.binaryblock + bytes(4))
        for volume, means in enumerate(signals.astype(np.float32)):
            stream.write((10 * means[flat] + noise[volume : volume + flat.size]).tobytes())
    (root / BOLD.replace(".nii.gz", ".json")).write_text(json.dumps({"RepetitionTime": TR}))
    nib.Nifti1Image(binary_dilation(labels > 0, iterations=3).astype(np.uint8), AFFINE).to_filename(root / MASK)


def write_series(root, people, regions):
    rng = np.random.default_rng(0)
    for number in range(people):
        path = root / f"sub-{number:04d}" / "func" / f"sub-{number:04d}_task-rest_atlas-Made_timeseries.tsv"
        if not path.exists():
            path.parent.mkdir(parents=True)
            signals = network_signals(np.arange(regions) % 7, 200, TR, rng)
            signals[rng.random(len(signals)) < 0.1] = np.nan
            pd.DataFrame(signals).add_prefix("r").to_csv(path, sep="\t", index=False, na_rep="n/a", float_format="%.5g")
    (root / "task-rest_timeseries.json").write_text(json.dumps({"RepetitionTime": TR}))


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def family_pss(pid):
    """Proportional set size of a process and its descendants, in bytes."""
    try:
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
        children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")).split()
    except OSError:
        return 0
    return sum(1024 * int(line.split()[1]) for line in lines if line.startswith("Pss:")) + sum(
        map(family_pss, children)
    )


def report_process(title, command):
    start, peak = time.perf_counter(), 0
    process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        peak = max(peak, family_pss(process.pid))
        time.sleep(0.1)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    print(f"{title}: {time.perf_counter() - start:.1f} s, peak PSS {peak / 1e9:.2f} GB", flush=True)


def report_participant(title, root, *options, again=False):
    output = root.with_name(f"{root.name}-out")
    if not again:
        shutil.rmtree(output, ignore_errors=True)
    report_process(title, ["bids-brainode", root, output, "participant", "--nprocs", "2", "--device", "cpu", *options])


def shifted(atlas, path, axis):
    image = nib.load(atlas)
    nib.Nifti1Image(np.roll(np.asarray(image.dataobj), 2, axis), image.affine).to_filename(path)
    return read_atlas(path)


def inflate(path):
    with igzip.open(path) as stream:
        while stream.read(2**22):
            pass


def image(root, atlas):
    write_image(root, atlas, 1)
    one, kept = read_atlas(atlas), np.ones(VOLUMES, bool)
    # Copies that are shifted cut across each other, as different atlases do.
    four = [one, default_atlas(), *(shifted(atlas, root / f"shifted{axis}.nii.gz", axis) for axis in (1, 2))]
    steps = {
        "inflating with isal": lambda: inflate(root / BOLD),
        "extraction, 1 atlas": lambda: region_means(root / BOLD, root / MASK, [one], kept),
        "extraction, 4 atlases": lambda: region_means(root / BOLD, root / MASK, four, kept),
    }
    times = np.median([[seconds(step) for step in steps.values()] for _ in range(9)], axis=0)
    for title, taken in zip(steps, times, strict=True):
        print(f"{title}: {taken:.2f} s, {taken / times[0]:.2f} x inflating", flush=True)
    report_participant("participant, with both models and the report", root, "--atlases", atlas)
    confounds = root / f"{RUN}_desc-confounds_timeseries.tsv"
    report_process(
        "nilearn's masker and signal.clean", [sys.executable, "-c", NILEARN, root / BOLD, root / MASK, confounds, atlas]
    )


def long(root, atlas):
    write_image(root, atlas, 10)
    report_participant("participant, a run ten times as long", root, "--atlases", atlas)


def series(root, _):
    write_series(root, 200, 200)
    report_participant("200 series runs of 200 regions, with reports", root)
    report_participant("the same again, with nothing to do", root, again=True)


def finding(root, _):
    write_series(root, 5000, 2)
    settings = Settings(root, root, participant_label=("2500",))
    print(f"finding one participant among 5,000: {seconds(lambda: index_files(open_dataset(root), settings)):.2f} s")


def main():
    cases = {case.__name__: case for case in (image, long, series, finding)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("atlas", type=Path)
    parser.add_argument("--cases", nargs="+", choices=cases, default=list(cases))
    options = parser.parse_args()
    for name in options.cases:
        cases[name](options.scratch.absolute() / name, options.atlas.absolute())


if __name__ == "__main__":
    main()
