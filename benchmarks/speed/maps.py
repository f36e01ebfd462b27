"""Time and memory of the voxel maps, beside a plain nilearn and SciPy script for the same maps. Linux only.

python -m benchmarks.speed.maps SCRATCH ATLAS [--cases CASE...]

ATLAS is a label image such as Schaefer400. It shares its inputs under SCRATCH with `benchmarks.speed.app`. `long` takes
10 GB for them, and 13 GB more while it runs.
"""

import argparse
import resource
import sys
from pathlib import Path

import nibabel as nib
import numpy as np

from benchmarks.speed import timing
from benchmarks.speed.inputs import CONFOUNDS, MASK, write_image

SEED = "-2,-50,26"
FWHM = 6
MAPS = ("--maps", "denoised", "alff", "reho", "--seeds", SEED, "--smoothing", FWHM)
# It loads the image once, and no step loops over voxels. It censors, regresses and filters as the app does by default.
# It fills gaps with the mean, and corrects nothing for gaps, ties or the mask's edge, and so has less to do.
RIVAL = """
import sys
import nibabel as nib, numpy as np, pandas as pd
from nilearn import image, masking, signal
from scipy import ndimage, stats
from scipy.signal import periodogram

bold, mask, confounds, seed, fwhm, folder = sys.argv[1:]
bold, mask = nib.load(bold), nib.load(mask)
inside = mask.get_fdata() > 0
table = pd.read_csv(confounds, sep="\\t").fillna(0)
kept = ((table["framewise_displacement"] <= 0.5) & ~table.filter(like="non_steady_state").any(axis=1)).to_numpy()
motion = table.filter(regex="^(trans|rot)_[xyz]$")
motion = np.column_stack([motion, motion.diff().fillna(0)])
nuisance = np.column_stack([motion, motion**2, table.filter(regex="^white_matter$|^csf$|^cosine")])

def save(values, name):
    masking.unmask(values.astype("float32"), mask).to_filename(f"{folder}/{name}.nii.gz")

def regressed(values):
    centred = values[kept] - values[kept].mean(0)
    residuals = np.zeros(values.shape, "float32")
    residuals[kept] = signal.clean(centred, confounds=nuisance[kept], filter=False, detrend=False, standardize=None)
    return residuals

def filtered(values):
    # Without copy, nilearn filters one voxel at a time.
    return signal.butterworth(values, 0.5, low_pass=0.08, high_pass=0.01, order=2, padtype="even", copy=True)

loaded = image.new_img_like(bold, bold.get_fdata(dtype="float32"))
raw = masking.apply_mask(loaded, mask)
smooth = masking.apply_mask(loaded, mask, smoothing_fwhm=float(fwhm))
del loaded, bold
residuals = regressed(smooth)
del smooth
denoised = filtered(residuals)
save(denoised, "denoised")

frequencies, power = periodogram(residuals, 0.5, axis=0)
amplitudes, slow = np.sqrt(power), (frequencies >= 0.01) & (frequencies <= 0.08)
save(amplitudes[slow].mean(0), "alff")
save(amplitudes[slow].sum(0) / amplitudes.sum(0), "falff")

unsmoothed = filtered(regressed(raw))[kept]
centres = nib.affines.apply_affine(mask.affine, np.argwhere(inside))
distances = np.linalg.norm(centres - np.array(seed.split(","), float), axis=1)
mean = unsmoothed[:, distances <= max(5, distances.min())].mean(1)
save(np.arctanh(stats.zscore(mean) @ stats.zscore(denoised[kept]) / len(mean)), "seed")

volumes, volume, squares = len(unsmoothed), np.zeros(inside.shape, "float32"), 0
for ranks in stats.rankdata(unsmoothed, axis=0) - (volumes + 1) / 2:
    volume[inside] = ranks
    squares = squares + (27 * ndimage.uniform_filter(volume, 3, mode="constant")[inside]) ** 2
neighbours = 27 * ndimage.uniform_filter(inside.astype(float), 3, mode="constant")[inside]
save(12 * squares / (neighbours**2 * (volumes**3 - volumes)), "reho")
"""


def with_cpu_time(work):
    """Also print the processor time of a command, which other work on the machine changes less."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    seconds = work()
    print(f"  processor time: {sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before:.1f} s", flush=True)
    return seconds


def participant(job, title, *options, again=False):
    return with_cpu_time(lambda: job.level(title, "participant", "--atlases", job.atlas, *options, again=again))


def image(job):
    bold = write_image(job.root, job.atlas, 300, job.size(2, 8))
    whole = participant(job, "participant, with all maps", *MAPS)
    participant(job, "participant, without maps")
    added = participant(job, "all maps, added to that", *MAPS, again=True)
    folder = job.root.with_name("image-rival")
    folder.mkdir(exist_ok=True)
    command = [sys.executable, "-c", RIVAL, bold, job.root / MASK, job.root / CONFOUNDS, SEED, FWHM, folder]
    rival = with_cpu_time(lambda: timing.measure("nilearn and SciPy, the maps alone", command))
    print(f"the script takes {rival / added:.1f} x as long as adding the maps, {rival / whole:.1f} x the whole run")
    for name, ending in {"alff": "-alff", "falff": "-falff", "reho": "-reho", "seed": "-z"}.items():
        ours = nib.load(next(job.output.glob(f"sub-*/func/*_stat{ending}_boldmap.nii.gz"))).get_fdata()
        theirs = nib.load(folder / f"{name}.nii.gz").get_fdata()
        both = np.isfinite(ours + theirs)
        print(f"{name}: r = {np.corrcoef(ours[both], theirs[both])[0, 1]:.3f} with that script's map")


def long(job):
    write_image(job.root, job.atlas, job.size(3000, 600), job.size(2, 8))
    participant(job, "participant, with all maps, ten times as long", *MAPS)


def main():
    cases = {"image": image, "long": long}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("atlas", type=Path)
    parser.add_argument("--cases", nargs="+", choices=cases, default=list(cases))
    parser.add_argument("--tiny", action="store_true", help="only try the cases out")
    args = parser.parse_args()
    for name in args.cases:
        cases[name](timing.Job(args.scratch.absolute() / name, args.atlas.absolute(), None, args.tiny))


if __name__ == "__main__":
    main()
