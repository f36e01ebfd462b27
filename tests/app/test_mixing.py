"""No scan counts twice, and nothing is analysed with what was made differently."""

import pytest

from bids_brainode.signal.filtering import band_pass
from tests.studies import TR, add_image, add_series, atlas_option, document, made_up_series, one, table


@pytest.fixture
def level(app, tmp_path):
    return lambda *options, code=0: app(tmp_path / "in", tmp_path / "out", *options, code=code)


def test_a_renamed_run_and_a_second_reconstruction_are_not_pooled_again(level, tmp_path):
    earlier = add_series(tmp_path / "in")
    level("participant")
    earlier.unlink()
    for stem in ("rec-a_run-1", "rec-b_run-1", "rec-a_run-2"):
        add_series(tmp_path / "in", f"sub-01_task-rest_{stem}")
    assert "no longer in the input" in level("participant")
    level("group")
    assert len(document(tmp_path / "out", "*pooled_relmat.json")["Sources"]) == 2
    assert table(tmp_path / "out", "*_qc.tsv")["included"].tolist() == [0, 1, 1, 0]
    assert table(tmp_path / "out", "*participants_scores.tsv")["seconds_kept"][0] == 640


def test_a_namesake_from_another_study_is_not_pooled(app, level, tmp_path):
    add_series(tmp_path / "in", "sub-01_task-rest_run-1")
    add_series(tmp_path / "other", "sub-01_task-rest_run-2")
    level("participant")
    assert "from other data" in app(tmp_path / "other", tmp_path / "out", "participant", code=1)


def test_series_that_were_denoised_differently_are_refused(level, tmp_path):
    for subject, strategy in (("01", "simple"), ("02", "gsr")):
        add_series(tmp_path / "in", f"sub-{subject}_task-rest", ending=f"seg-Toy_desc-{strategy}")
    level("participant")
    assert "input desc simple against gsr" in level("group", code=16)


def test_a_reference_of_unfiltered_series_refuses_filtered_ones(app, level, tmp_path):
    for seed in range(14):
        add_series(tmp_path / "in", f"sub-{seed}_task-rest", made_up_series(seed))
    level("participant")
    level("group")
    add_series(tmp_path / "new", signals=band_pass(made_up_series(99), TR))
    assert "prefiltered" in app(
        tmp_path / "new", tmp_path / "scored", "participant", "--reference", tmp_path / "out", code=1
    )


def test_an_exclusion_under_other_settings_does_not_stand(level, tmp_path):
    for subject in ("01", "02"):
        add_series(tmp_path / "in", f"sub-{subject}_task-rest")
    level("participant", "--participant-label", "01", "--min-time", 400)
    level("participant", "--participant-label", "02")
    assert "--min-time 400.0 against 240.0" in level("group", code=16)


def test_a_second_session_retires_the_analysis_without_one(level, tmp_path):
    for session in "12":
        add_series(tmp_path / "in", f"sub-01_ses-{session}_task-rest")
        level("participant")
        level("group")
    assert {path.name[:5] for path in (tmp_path / "out" / "group").iterdir()} == {"ses-1", "ses-2"}


def test_runs_that_fmriprep_left_without_an_image_are_named(level, tmp_path):
    add_image(tmp_path / "in", volumes=40)
    add_image(tmp_path / "in", "sub-02_task-rest", volumes=40).unlink()
    (tmp_path / "in" / "sub-03").mkdir()
    assert "skipped: sub-02_task-rest, sub-03." in level("participant", *atlas_option(tmp_path))
    assert one(tmp_path / "out", "*_qc.json").name.startswith("sub-01")
