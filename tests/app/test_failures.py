"""What goes wrong costs one run at most, and nothing is lost or mixed."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

from bids_brainode.engine.pool import Lost, Pool
from tests.conftest import InlinePool
from tests.studies import add_image, add_series, atlas_option, contents, describe, document, made_up_series, one, table


def cut(path, keep):
    path.write_bytes(path.read_bytes()[:keep])


def drop_last_row(path):
    path.write_text("".join(path.read_text().splitlines(True)[:-1]))


def unfetch(path):
    path.unlink()
    path.symlink_to("../../.git/annex/objects/none")


def fill_with_nan(path):
    image = nib.load(path)
    nib.Nifti1Image(np.full(image.shape, np.nan, np.float32), image.affine).to_filename(path)


@pytest.mark.parametrize(
    ("pattern", "damage", "cause"),
    [
        ("*bold.nii.gz", lambda path: cut(path, 50_000), "bold.nii.gz cannot be read"),
        ("*bold.nii.gz", lambda path: cut(path, 0), "bold.nii.gz cannot be read"),
        ("*bold.nii.gz", unfetch, "datalad get"),
        ("*bold.nii.gz", fill_with_nan, "NaN or infinite"),
        ("*mask.nii.gz", unfetch, "datalad get"),
        ("*bold.json", lambda path: cut(path, 10), "bold.json cannot be read"),
        ("*bold.json", lambda path: path.write_text('{"RepetitionTime": 2000}'), "TR of 2000 s"),
        ("*confounds*.tsv", drop_last_row, "159 rows, but the BOLD image has 160"),
        ("*confounds*.tsv", Path.unlink, "sought sub-01_task-rest_run-1_desc-confounds_timeseries.tsv"),
    ],
)
def test_a_damaged_run_fails_alone(app, tmp_path, pattern, damage, cause):
    add_image(tmp_path / "in", "sub-01_task-rest_run-1")
    damage(one(tmp_path / "in", pattern))
    # With no run entity, this one's confounds must not be borrowed.
    add_image(tmp_path / "in", "sub-01_task-rest")
    said = app(tmp_path / "in", tmp_path / "out", "participant", *atlas_option(tmp_path), code=1)
    assert "sub-01_task-rest_run-1_space-MNI152NLin2009cAsym failed" in said and cause in said
    assert "1 usable, 0 excluded, 1 failed" in said
    assert cause in document(tmp_path / "out", "*run-1*_qc.json")["reason"]


def die_on_two(number):
    if number == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    return -number


def test_a_killed_worker_costs_its_task_alone():
    with Pool(2, int) as pool:
        assert dict(pool.map(die_on_two, range(6))) == {0: 0, 1: -1, 2: Lost(-signal.SIGKILL), 3: -3, 4: -4, 5: -5}


def slowly_unless_zero(number):
    time.sleep(0.3 * number)
    return number


def test_an_abandoned_map_does_not_answer_the_next():
    with Pool(2, int) as pool:
        abandoned = pool.map(slowly_unless_zero, [0, 1, 1, 1])
        next(abandoned)
        assert dict(pool.map(str, range(4))) == {0: "0", 1: "1", 2: "2", 3: "3"}
        with pytest.raises(RuntimeError, match="A later map"):
            list(abandoned)


def test_workers_import_nothing_from_the_current_folder(tmp_path):
    (tmp_path / "colorsys.py").write_text("open('imported', 'w')")
    script = "from bids_brainode.engine.pool import Pool; print(*Pool(1, int, preload=['colorsys']).map(abs, [-1]))"
    ran = subprocess.run([sys.executable, "-P", "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert ran.stdout == "(-1, 1)\n"
    assert not (tmp_path / "imported").exists()


def test_workers_that_cannot_start_are_not_tried_for_ever():
    # A task that is too large for the pipe cannot even be sent to a dead worker.
    with Pool(1, partial(os._exit, 3)) as pool:
        assert [result for _, result in pool.map(len, [bytes(2**22), b""])] == [Lost(3)] * 2


def test_the_run_of_a_killed_worker_is_named(app, tmp_path, monkeypatch):
    def lose_the_second(self, function, tasks):
        return ((task, Lost(-9) if hasattr(task, "run") and task.label == "02" else function(task)) for task in tasks)

    monkeypatch.setattr(InlinePool, "map", lose_the_second)
    for subject in ("01", "02"):
        add_series(tmp_path / "in", f"sub-{subject}_task-rest")
    assert "sub-02_task-rest failed: its worker was killed" in app(
        tmp_path / "in", tmp_path / "out", "participant", code=1
    )
    assert document(tmp_path / "out", "sub-01*_qc.json")["status"] == "usable"


def test_after_kill_9_the_same_command_completes_the_job(app, tmp_path):
    for seed in range(4):
        add_series(tmp_path / "in", f"sub-0{seed}_task-rest", made_up_series(seed))
    app(tmp_path / "in", tmp_path / "whole", "participant")
    output = tmp_path / "out"
    job = subprocess.Popen(
        ["bids-brainode", tmp_path / "in", output, "participant", "--nprocs", "1"], start_new_session=True
    )
    while job.poll() is None and not any(output.glob("sub-01/func/*.tsv")):
        time.sleep(0.002)
    os.killpg(job.pid, signal.SIGKILL)
    job.wait()
    assert contents(output).items() < contents(tmp_path / "whole").items()
    finished = one(output, "sub-00*_qc.json").stat().st_mtime_ns
    assert "finished before" in app(tmp_path / "in", output, "participant")
    assert contents(output) == contents(tmp_path / "whole")
    assert one(output, "sub-00*_qc.json").stat().st_mtime_ns == finished


@pytest.mark.parametrize("writes_left", [0, 12, 30, 40])
def test_after_a_full_disk_the_same_command_completes_the_job(app, tmp_path, monkeypatch, writes_left):
    add_series(tmp_path / "in")
    app(tmp_path / "in", tmp_path / "whole", "participant")
    space, finish = iter(range(writes_left)), os.replace

    def replace(*paths):
        if next(space, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        finish(*paths)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", replace)
        assert "No space left" in app(tmp_path / "in", tmp_path / "out", "participant", code=1)
    assert contents(tmp_path / "out").items() < contents(tmp_path / "whole").items()
    app(tmp_path / "in", tmp_path / "out", "participant")
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")


def test_changed_input_is_computed_again_even_with_the_same_size_and_time(app, tmp_path):
    path = add_series(tmp_path / "in")
    app(tmp_path / "in", tmp_path / "out", "participant", "-w", tmp_path / "work")
    before, (header, *rows) = path.stat(), path.read_text().splitlines(True)
    path.write_text("".join([header, *rows[::-1]]))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    app(tmp_path / "in", tmp_path / "out", "participant", "-w", tmp_path / "work", "--same-study")
    np.testing.assert_allclose(table(tmp_path / "out", "*denoised_timeseries.tsv"), made_up_series()[::-1], rtol=1e-7)


def test_a_run_that_is_now_excluded_loses_its_old_results(app, tmp_path):
    for volumes in (160, 50):
        add_series(tmp_path / "in", signals=made_up_series(volumes=volumes))
        app(tmp_path / "in", tmp_path / "out", "participant", "--same-study")
    assert not list((tmp_path / "out").rglob("*relmat*"))


def test_input_that_was_dropped_takes_no_results_with_it(app, tmp_path):
    path = add_series(tmp_path / "in")
    app(tmp_path / "in", tmp_path / "out", "participant")
    before = contents(tmp_path / "out")
    unfetch(path)
    app(tmp_path / "in", tmp_path / "out", "participant", code=1)
    assert contents(tmp_path / "out") == before


def test_other_settings_or_data_never_join_an_output(app, tmp_path):
    add_series(tmp_path / "in")
    app(tmp_path / "in", tmp_path / "out", "participant")
    before = contents(tmp_path / "out", "sub-*")
    assert "--low-pass 0.08 against 0.1" in app(
        tmp_path / "in", tmp_path / "out", "participant", "--low-pass", 0.1, code=2
    )
    add_series(tmp_path / "other", signals=made_up_series(1))
    assert "from other data" in app(tmp_path / "other", tmp_path / "out", "participant", code=1)
    assert contents(tmp_path / "out", "sub-*") == before


def test_settings_may_change_while_nothing_is_usable(app, tmp_path):
    add_series(tmp_path / "in", signals=made_up_series(volumes=100))
    assert "0 usable" in app(tmp_path / "in", tmp_path / "out", "participant")
    assert "1 usable" in app(tmp_path / "in", tmp_path / "out", "participant", "--min-time", 150)


def test_the_group_level_refuses_folders_that_were_merged_by_hand(app, tmp_path):
    for subject, low_pass in (("01", 0.08), ("02", 0.1)):
        add_series(tmp_path / "in", f"sub-{subject}_task-rest")
        app(tmp_path / "in", tmp_path / subject, "participant", "--participant-label", subject, "--low-pass", low_pass)
    shutil.copytree(tmp_path / "02" / "sub-02", tmp_path / "01" / "sub-02")
    assert "different settings: --low-pass" in app(tmp_path / "in", tmp_path / "01", "group", code=16)


@pytest.mark.parametrize(
    ("output", "options"),
    [("in", []), ("in/sub-01", []), (".", []), ("foreign", []), ("link", []), ("out", ["-w", "in/work"])],
)
def test_inputs_and_foreign_datasets_are_never_written_to(app, tmp_path, monkeypatch, output, options):
    monkeypatch.chdir(tmp_path)
    add_series(tmp_path / "in")
    describe(tmp_path / "foreign", "XCP-D")
    (tmp_path / "link").symlink_to("in")
    before = sorted(tmp_path.rglob("*")), contents(tmp_path)
    app("in", output, "participant", *options, code=2)
    assert (sorted(tmp_path.rglob("*")), contents(tmp_path)) == before


def test_a_failed_report_leaves_the_results(app, tmp_path, monkeypatch):
    def fail(*_):
        raise MemoryError

    monkeypatch.setattr("bids_brainode.reports.participant.write_participant_report", fail)
    add_series(tmp_path / "in")
    assert "report) failed" in app(tmp_path / "in", tmp_path / "out", "participant", reports=True, code=1)
    assert table(tmp_path / "out", "*pooled_relmat.tsv").shape == (24, 25)


def test_outputs_of_a_newer_format_are_refused(app, tmp_path):
    add_series(tmp_path / "in")
    app(tmp_path / "in", tmp_path / "out", "participant")
    path = one(tmp_path / "out", "*_qc.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    assert "Upgrade" in app(tmp_path / "in", tmp_path / "out", "group", code=16)
