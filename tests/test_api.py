"""The public functions take arrays and data frames, and give the numbers that the command gives."""

import doctest
import inspect

import numpy as np
import pandas as pd
import pytest
from nilearn.connectome import ConnectivityMeasure
from nilearn.maskers import NiftiLabelsMasker

import bids_brainode
from bids_brainode import NormativeModel, TimeSeries, connectome, denoise, filter_series, load_study, reconstruct
from tests.studies import add_series, made_up_series, one, table


@pytest.mark.parametrize("name", bids_brainode.__all__)
def test_examples_run(name, demo, tmp_path, monkeypatch):
    (tmp_path / "demo").symlink_to(demo.output.parent)
    monkeypatch.chdir(tmp_path)
    public = getattr(bids_brainode, name)
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(public), {}, name, None, 0)
    assert example.examples and not doctest.DocTestRunner().run(example).failed


@pytest.mark.filterwarnings("ignore")
def test_the_steps_give_the_commands_numbers(demo):
    source, results = demo.input / "sub-03", demo.output / "sub-03"
    means = NiftiLabelsMasker(demo.atlas, standardize=None, dtype="float64").fit_transform(one(source, "*bold.nii.gz"))
    regions = table(results, "*coverage_bold.tsv")[["region", "x", "y", "z"]]
    denoised = denoise(TimeSeries.from_array(means, 1.5, regions=regions), table(source, "*confounds*.tsv"))
    series = filter_series(reconstruct(denoised))
    np.testing.assert_allclose(denoised.values, table(results, "*denoised_timeseries.tsv"), atol=1e-6)
    np.testing.assert_allclose(series.values, table(results, "*mean_desc-reconstructed*.tsv"), atol=1e-4)
    for kind, desc in (("pearson", "reconstructed"), ("scrubbed", "scrubbed")):
        expected = table(results, f"*{desc}_relmat.tsv", index_col=0).rename_axis(None)
        pd.testing.assert_frame_equal(connectome(series, kind), expected, atol=1e-6)


def test_a_study_is_aligned_with_the_tables_and_its_model_gives_the_group_levels_scores(demo):
    study = load_study(demo.output, task="rest")
    person, place = "sub-30", study.people.index.get_loc("sub-30")
    expected = table(demo.output / person, "*pooled_relmat.tsv", index_col=0)
    np.testing.assert_allclose(study.connectomes[place], expected, atol=1e-7)
    assert study.edges.loc[person, ("Visual_1", "Visual_4")] == pytest.approx(expected.loc["Visual_1", "Visual_4"])
    assert study.people.loc[person, "age"] == table(demo.input, "participants.tsv", index_col=0).loc[person, "age"]

    controls = study.people.query("group == 'control'")
    covariates = ["site", "age", "sex", "mean_fd"]
    model = NormativeModel().fit({name: study.series(name) for name in controls.index}, controls[covariates])
    saved = NormativeModel.load(one(demo.output / "group" / "reference", "task-*"))
    for each in (saved, model):
        scores = each.score(study.series(person), study.people.loc[[person], covariates])
        assert scores.z == pytest.approx(study.scores.loc[person, "z"], abs=1e-4)
        np.testing.assert_allclose(scores.regions["z"], study.region_scores().loc[person], atol=1e-4)


def test_a_study_needs_no_group_level_but_follows_one(app, tmp_path):
    for label, task in ((1, "a"), (2, "a"), (3, "a"), (1, "b")):
        add_series(tmp_path / "in", f"sub-{label}_task-{task}", made_up_series(label))
    app(tmp_path / "in", tmp_path / "out", "participant")
    with pytest.raises(ValueError, match="task-a_atlas-Toy, task-b_atlas-Toy"):
        load_study(tmp_path / "out")
    study = load_study(tmp_path / "out", task="a", kind="partial")
    np.testing.assert_allclose(study.connectomes[1], connectome(study.series("sub-2")[0], "partial"), atol=1e-9)
    with pytest.raises(ValueError, match="Run the group level"):
        study.scores  # noqa: B018
    (tmp_path / "in" / "participants.tsv").write_text("participant_id\nsub-1\nsub-3\n")
    app(tmp_path / "in", tmp_path / "out", "group")
    assert list(load_study(tmp_path / "out", task="a").people.index) == ["sub-1", "sub-3"]


def test_partial_correlations_are_nilearns_and_censored_rows_are_left_out():
    values = made_up_series()
    standard = (values - values.mean(0)) / values.std(0)
    expected = ConnectivityMeasure(kind="partial correlation").fit_transform([standard])[0]
    np.testing.assert_allclose(connectome(np.insert(values, 5, np.nan, 0), "partial"), expected, atol=1e-9)


def test_an_array_of_confounds_is_regressed_out_whole():
    values, confounds = made_up_series(), made_up_series(1)[:, :3]
    design = np.column_stack([np.ones(len(values)), confounds])
    expected = values - design @ np.linalg.lstsq(design, values)[0]
    np.testing.assert_allclose(denoise(values, confounds, tr=2).values, expected, atol=1e-9)


@pytest.mark.parametrize("rounded", [lambda times: times.round(3), np.float32])
def test_rounded_times_keep_every_measured_sample(rounded):
    values = made_up_series()
    series = reconstruct(TimeSeries.from_array(values, times=rounded(2.001333 * np.arange(len(values)))))
    assert series.tr == pytest.approx(2.001333) and np.array_equal(series.values, values)


def test_regions_are_matched_by_name_and_a_constant_one_has_no_correlations():
    frame = pd.DataFrame(made_up_series()[:, :2], columns=["a", "b"]).assign(c=1000.0, d=500.0)
    regions = pd.DataFrame({"region": list("dcba"), "x": [4, 3, 2, 1]})
    series = TimeSeries.from_array(frame, 2, regions=regions)
    assert series.regions["x"].tolist() == [1, 2, 3, 4]
    assert connectome(filter_series(series)).notna().sum().tolist() == [2, 2, 0, 0]


GOOD = made_up_series()
GAPPED = np.where(np.eye(*GOOD.shape), np.nan, GOOD)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: denoise(GOOD), "need a tr"),
        (lambda: denoise(GOOD, tr=2000), "in seconds"),
        (lambda: denoise(GOOD, GOOD[1:], tr=2), "159 rows, but the run has 160"),
        (lambda: denoise(GOOD, pd.DataFrame(GOOD), tr=2), "no column framewise_displacement"),
        (lambda: denoise(GAPPED, GOOD[:, :2], tr=2), "cannot share a regression"),
        (lambda: denoise(GOOD, pd.DataFrame(GOOD), tr=2, denoise_strategy="best"), "no strategy 'best'"),
        (lambda: denoise(GOOD, GOOD[:, :2], tr=2, fd_threshold=0.5), "can only act on fMRIPrep's confounds"),
        (lambda: denoise(denoise(GOOD, GOOD[:, :2], tr=2)), "denoised or filled already"),
        (lambda: reconstruct(reconstruct(TimeSeries.from_array(GAPPED, 2), method="linear")), "filled already"),
        (lambda: TimeSeries.from_array(GOOD, 4, times=2 * np.arange(160)), "step by 2"),
        (lambda: filter_series(GAPPED, tr=2), "Call reconstruct first"),
        (lambda: filter_series(GOOD, 0.1, 0.01, tr=2), "under the low-pass"),
        (lambda: reconstruct(GOOD), "with its times"),
        (lambda: reconstruct(TimeSeries.from_array(GOOD, 2), method="sinc"), "no reconstruction 'sinc'"),
        (lambda: connectome(GAPPED), "Fill them"),
        (lambda: connectome(GOOD, "wavelet"), "no kind of connectome"),
        (lambda: connectome([["a", "b"], ["c", "d"]]), "not an array of numbers"),
        (lambda: load_study("nowhere"), "no results"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
