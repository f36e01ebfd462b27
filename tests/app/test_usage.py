import os
import subprocess
import sys

import pytest

from bids_brainode.cli import arguments, demo
from bids_brainode.cli.app import parse_settings
from tests.studies import add_image, add_series


@pytest.mark.parametrize("command", ["app", "demo", "fetch", "train"])
def test_help_imports_no_heavy_library(command):
    code = f"import sys, bids_brainode.cli.{command}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "torch", "nipype", "bids"} & set(loaded)


def test_the_spellings_of_fmriprep_and_xcp_d_are_understood():
    typed = (
        "in out participant --participant_label sub-01 02 --session-id ses-a -t rest --fd_thresh=0.3 --n_cpus 3 -w a_b"
    )
    settings = parse_settings([*typed.split(), "--skip_bids_validation", "--notrack", "--dummy-scans", "auto"])
    assert (settings.participant_label, settings.session_label, settings.task_id) == (("01", "02"), ("a",), ("rest",))
    assert (settings.fd_threshold, settings.nprocs, settings.work_dir.name, settings.dummy_scans) == (
        0.3,
        3,
        "a_b",
        None,
    )


@pytest.mark.parametrize(
    ("options", "code", "cause"),
    [
        ("--max-censored 50", 2, "from 0 to 1"),
        ("--fd-threshold nan", 2, "--fd-threshold"),
        ("--high-pass 0.1", 2, "must be under --low-pass"),
        ("--nprocs 0", 2, "at least 1"),
        ("--colour red", 2, "unrecognized"),
        ("--atlases Schaefer150", 2, "neither a file nor one of"),
        ("--models nowhere", 2, "neither brainode.safetensors"),
        ("--participant-label 01 09", 18, "no participant 09"),
        ("--task-id film", 18, "Tasks present: rest"),
        ("--space T1w", 18, "Spaces present: MNI152NLin2009cAsym"),
    ],
)
def test_bad_usage_gives_one_line_and_its_code(app, tmp_path, options, code, cause):
    add_image(tmp_path / "in", volumes=40)
    said = app(tmp_path / "in", tmp_path / "out", "participant", *options.split(), code=code)
    assert cause in said and said.count("\n") == 1
    assert not (tmp_path / "out").exists()


def test_a_folder_with_nothing_usable_says_what_it_is(app, tmp_path):
    arguments = tmp_path / "in", tmp_path / "out"
    assert "does not exist" in app(*arguments, "participant", code=16)
    (tmp_path / "in").mkdir()
    assert "no sub-* folders" in app(*arguments, "participant", code=16)
    (tmp_path / "in" / "sub-01" / "func").mkdir(parents=True)
    (tmp_path / "in" / "sub-01" / "func" / "sub-01_task-rest_bold.nii.gz").touch()
    assert "not preprocessed" in app(*arguments, "participant", code=16)
    assert "Run that first" in app(*arguments, "group", code=16)


@pytest.mark.parametrize(
    ("slurm", "files", "expected"),
    [
        (None, {"cpu.max": "max 100000"}, 16),
        ("2", {}, 2),
        (None, {"cpu.max": "350000 100000"}, 3),
        ("8", {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
    ],
)
def test_nprocs_defaults_to_what_was_granted(monkeypatch, tmp_path, slurm, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.setattr(os, "environ", {"SLURM_CPUS_PER_TASK": slurm} if slurm else {})
    monkeypatch.setattr(arguments, "CGROUP", tmp_path)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert arguments.granted_cores() == expected


@pytest.mark.usefixtures("app")
def test_the_demo_never_writes_over_a_real_study(tmp_path):
    add_series(tmp_path / "fmriprep")
    assert demo.main([str(tmp_path)]) == 2
    assert not (tmp_path / "fmriprep" / "participants.tsv").exists()
