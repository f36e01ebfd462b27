"""Time and memory of the commands, beside inflating the file, nilearn and an earlier release. Linux only.

python -m benchmarks.speed.app SCRATCH ATLAS [--cases CASE...] [--earlier CHECKOUT]

ATLAS is a label image such as Schaefer400. Inputs stay under SCRATCH: `huge` takes 45 GB, `long` 10, and the rest 35.
"""

import argparse
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np
from isal import igzip

from benchmarks.speed.inputs import CONFOUNDS, MASK, write_cifti, write_image, write_series
from benchmarks.speed.timing import Job, compile_packages, measure, seconds
from bids_brainode.inputs.atlases.loading import read_atlas
from bids_brainode.inputs.atlases.spheres import default_atlas
from bids_brainode.inputs.bids.dataset import index_files, open_dataset
from bids_brainode.inputs.bold import region_means
from bids_brainode.settings import Settings

QUICKEST = ("--reconstruction", "linear", "--no-reports")
ANALYSES = {
    "change": "--test group:session",
    "measures": "--test age --measures falff strength efficiency",
    "network": "--edges-within N1",
    "prediction": "--test none --predict age",
}
LOAD_STUDY = """
import sys, bids_brainode
study = bids_brainode.load_study(sys.argv[1], session="1")
study.connectomes, study.measure("falff"), study.region_scores()
"""
NILEARN = """
import sys, pandas as pd
from nilearn import maskers, signal
bold, mask, confounds, atlas = sys.argv[1:]
means = maskers.NiftiLabelsMasker(atlas, mask_img=mask, standardize=None).fit_transform(bold)
table = pd.read_csv(confounds, sep="\\t").filter(regex="trans|rot|white|csf")
signal.clean(means, confounds=table, t_r=2, high_pass=0.01, low_pass=0.08, standardize=None)
"""


def inflate(path):
    block = bytearray(2**22)
    with igzip.open(path) as stream:
        while stream.readinto(block):
            pass


def beside_inflating(job, bold, repeats):
    """By turns, since a machine's speed drifts."""
    ratios = []
    for _ in range(job.size(repeats, 1)):
        inflating = seconds(lambda: inflate(bold))
        print(f"inflating with isal: {inflating:.2f} s")
        times = [each.level("participant", "participant", "--atlases", job.atlas) for each in job.commits]
        ratios.append(np.divide(times, inflating))
    for each, ratio in zip(job.commits, np.median(ratios, axis=0), strict=True):
        print(f"participant, in {each.checkout.name if each.checkout else 'this commit'}: {ratio:.2f} x inflating")


def image(job):
    beside_inflating(job, write_image(job.root, job.atlas, 300, job.size(2, 8)), 5)


def extraction(job):
    root = job.root.with_name("image")
    bold, labels = write_image(root, job.atlas, 300, job.size(2, 8)), nib.load(job.atlas)
    atlases, kept = [read_atlas(job.atlas), default_atlas()], np.ones(300, bool)
    # Copies that are shifted cut across each other, as different atlases do.
    for axis in (1, 2):
        path = root / f"shifted{axis}.nii.gz"
        nib.Nifti1Image(np.roll(np.asarray(labels.dataobj), 2, axis), labels.affine).to_filename(path)
        atlases.append(read_atlas(path))
    steps = {
        "inflating with isal": lambda: inflate(bold),
        "extraction, 1 atlas": lambda: region_means(bold, root / MASK, atlases[:1], kept),
        "extraction, 4 atlases": lambda: region_means(bold, root / MASK, atlases, kept),
    }
    times = np.median([[seconds(step) for step in steps.values()] for _ in range(job.size(5, 1))], axis=0)
    for title, taken in zip(steps, times, strict=True):
        print(f"{title}: {taken:.2f} s, {taken / times[0]:.2f} x inflating", flush=True)
    files = [bold, root / MASK, root / CONFOUNDS, job.atlas]
    measure("nilearn's masker and signal.clean", [sys.executable, "-c", NILEARN, *files])


def long(job):
    beside_inflating(job, write_image(job.root, job.atlas, job.size(3000, 600), job.size(2, 8)), 1)


def plain(job):
    write_image(job.root, job.atlas, 300, job.size(2, 8), ".nii")
    job.beside_earlier("participant, on a plain .nii", "participant", "--atlases", job.atlas)


def cifti(job):
    atlas = write_cifti(job.root, job.size(1200, 200), job.size(91282, 200), job.size(400, 20))
    job.beside_earlier("participant, on CIFTI", "participant", "--atlases", atlas)


def series(job):
    write_series(job.root, job.size(200, 2), job.size(200, 20))
    job.beside_earlier("series runs, with reports", "participant")
    job.level("the same again, with nothing to do", "participant", again=True)


def finding(job):
    write_series(job.root, job.size(5000, 2), 2)
    settings = Settings(job.root, job.root, participant_label=("0001",))
    print(f"finding one participant's files: {seconds(lambda: index_files(open_dataset(job.root), settings)):.2f} s")


def both_levels(job, title, *options):
    job.level(f"participant, {title}", "participant")
    job.level(f"group, {title}", "group", *options)


def small(job):
    write_series(job.root, job.size(100, 24), job.size(300, 20))
    both_levels(job, "a usual study")
    job.level("group, on one core", "group", nprocs=1)
    job.level("group, with --predict", "group", "--predict", "group")
    measure("compare", ["bids-brainode-compare", job.output, job.output])


def process_once(job):
    """Write a large study's participant outputs, by the quickest options that give the group level all it reads."""
    for each in job.commits:
        finished = Path(f"{each.output}.finished")
        if not finished.exists():
            each.level("participant, linear and with no reports", "participant", *QUICKEST)
            finished.touch()


def large(job):
    write_series(job.root, job.size(1000, 12), job.size(300, 20))
    process_once(job)
    whole, *_ = job.beside_earlier("group, ten times the people", "group")
    named = job.level("a named analysis", "group", "--analysis", "age", "--test", "age", again=True)
    print(f"a named analysis: {named / whole:.2f} x the first of these group jobs")


def huge(job):
    """To be set beside `large`."""
    job = replace(job, earlier=None)
    write_series(job.root, job.size(5000, 12), job.size(300, 20))
    process_once(job)
    job.level("group, fifty times the people", "group")


def regions(job):
    write_series(job.root, job.size(20, 12), job.size(1000, 30))
    for level in ("participant", "group"):
        job.beside_earlier(f"{level}, many regions", level)


def sessions(job):
    write_series(job.root, 12, job.size(300, 20), lambda _: [f"ses-{visit}" for visit in range(job.size(8, 2))])
    both_levels(job, "many sessions", "--test", "session")


def labels(job):
    write_series(job.root, job.size(100, 24), job.size(300, 20), lambda person: [f"ses-{20200101 + person}"])
    both_levels(job, "a session label per person")
    reference, models = job.root.with_name("labels-reference"), job.root.with_name("labels-models")
    shutil.copytree(job.output / "group" / "reference", reference, dirs_exist_ok=True)
    shutil.rmtree(models, ignore_errors=True)
    for model in ("brainode", "hyperbrain"):
        train = ["bids-brainode-train", model, job.output, "--models", models, "--epochs", 1, "--device", "cpu"]
        measure(f"an epoch of {model}", train)
    job.level("participant, with --reference", "participant", "--reference", reference)


def untidy(job):
    """What a real study adds: relatives, regions that some people lack, and a second session."""
    for people in job.size((60, 600), (36,)):
        study = replace(job, root=job.root.with_name(f"untidy{people}"), earlier=None)
        write_series(study.root, people, job.size(150, 21), lambda _: ["ses-1", "ses-2"], untidy=True)
        process_once(study)
        study.level(f"group, {people} people", "group")
        for name, options in ANALYSES.items():
            study.level(f"the analysis {name}", "group", "--analysis", name, *options.split(), again=True)
        measure("load_study, with its connectomes and a measure", [sys.executable, "-c", LOAD_STUDY, study.output])


CASES = (image, extraction, long, plain, cifti, series, finding, small, large, huge, regions, sessions, labels, untidy)


def main():
    cases = {case.__name__: case for case in CASES}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("atlas", type=Path)
    parser.add_argument("--cases", nargs="+", choices=cases, default=list(cases))
    parser.add_argument("--earlier", type=Path, metavar="CHECKOUT", help="another commit's files, to time beside these")
    parser.add_argument("--tiny", action="store_true", help="only try the cases out")
    args = parser.parse_args()
    compile_packages(args.earlier)
    for name in args.cases:
        cases[name](Job(args.scratch.absolute() / name, args.atlas.absolute(), args.earlier, args.tiny))


if __name__ == "__main__":
    main()
