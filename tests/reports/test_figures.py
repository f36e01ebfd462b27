"""What is drawn, against known answers."""

import numpy as np
import pandas as pd
import pytest

from bids_brainode.io.records import read_records
from bids_brainode.io.summaries import read_summaries
from bids_brainode.reports import group, group_sample, group_scores
from bids_brainode.reports.analysis import Analysis
from bids_brainode.reports.drawing import as_data_uri, draw_connectomes, draw_regions, house_style, outline
from bids_brainode.reports.participant import panels_for
from bids_brainode.reports.run import Run, motion, traces
from tests.studies import table


@pytest.fixture
def run(demo):
    return Run(demo.output, *read_records(demo.output, "01"))


def test_every_figure_has_labelled_axes_and_a_line_on_how_to_read_it(demo, run):
    analysis = Analysis(demo.output, *read_summaries(demo.output))
    of_group = [
        *(group_sample.motion_balance, group_sample.site_balance),
        *(group.qc_fc, group.mean_connectomes),
        *(group_scores.person_scores, group_scores.calibration, group_scores.explained),
        lambda analysis: group_scores.contrast(analysis, "patient"),
    ]
    for panel in [*(make(run) for make in panels_for("usable").values()), *(make(analysis) for make in of_group)]:
        assert panel.reading and panel.figure.axes[0].get_ylabel()
        assert any(ax.get_xlabel() for ax in panel.figure.axes)


def test_the_shading_covers_the_censored_volumes_and_no_others(demo, run):
    censored = table(demo.output, "sub-01_*_outliers.tsv").outlier == 1
    bars = motion(run).figure.axes[0].collections[0].get_paths()
    shaded = [any(bar.contains_point((time, 0.5)) for bar in bars) for time in run.denoised.times]
    assert censored.any() and shaded == list(censored)


def test_the_band_has_the_width_of_the_stored_interval_at_filled_samples_only(demo, run):
    ax = traces(run).figure.axes[1]
    denoised = table(demo.output, "sub-01_*denoised_timeseries.tsv")[ax.get_title()]
    sd = table(demo.output, "sub-01_*stat-sd_*.tsv")[ax.get_title()] / denoised.std(ddof=0)
    (times, line), band = ax.lines[1].get_data(), ax.collections[0].get_paths()
    assert len(times) == len(sd)

    def inside(sds):
        return [any(own.contains_point(point) for own in band) for point in zip(times, line + sds * sd, strict=True)]

    assert inside(1.64) == inside(-1.64) == list(denoised.isna())
    assert not any(inside(1.65) + inside(-1.65))


def test_a_connectome_is_ordered_by_network():
    networks = pd.Series(["b", "a", None, "b", "a", "a"])
    connectome = np.outer(np.arange(6), np.arange(6)) / 25
    ax = draw_connectomes({"": connectome}, pd.DataFrame({"network": networks})).axes[0]
    order = [1, 4, 5, 0, 3, 2]
    np.testing.assert_array_equal(ax.images[0].get_array(), connectome[np.ix_(order, order)])
    assert {label.get_text(): label.get_position()[1] for label in ax.get_yticklabels()} == {"a": 1.5, "b": 4}


def test_a_thousand_regions_make_a_small_picture():
    noise = np.random.default_rng(0).normal(0, 0.3, (1000, 1000))
    with house_style():
        uri = as_data_uri(draw_connectomes({"": noise}, pd.DataFrame({"network": [None] * 1000})))
    assert len(uri) < 400_000


def test_regions_lie_in_their_own_hemisphere():
    regions = pd.DataFrame({"x": [-40, 30, 20], "y": [10, -60, 0], "z": [5, 25, 0], "coverage": 1})
    values, ringed = pd.Series([1, -2, np.nan]), pd.Series([True, False, False])
    left, top, right, _ = draw_regions(regions, values, ringed, "z", colours="RdBu_r", reach=1).axes
    drawn = [[dots.get_offsets().tolist() for dots in ax.collections] for ax in (left, top, right)]
    assert drawn == [[[[10, 5]], [[10, 5]]], [[[-40, 10], [30, -60]], [[-40, 10]]], [[[-60, 25]], []]]
    assert not top.xaxis_inverted()


@pytest.mark.parametrize(("direction", "corners"), [("x", [[-108, -72], [77, 83]]), ("z", [[-71, -107], [73, 75]])])
def test_the_outline_spans_the_mni_brain(direction, corners):
    np.testing.assert_allclose(outline(direction).get_extents().get_points(), corners, atol=2)


@pytest.mark.parametrize("people", [3, 10, 100])
def test_the_chance_level_of_qc_fc_matches_simulation(people):
    r = np.corrcoef(np.random.default_rng(0).normal(size=(600, people)))[np.triu_indices(600, 1)]
    assert group.chance_median(people) == pytest.approx(np.median(np.abs(r)), rel=0.02)


def test_false_positives_are_split_by_motion_and_site():
    columns = {"rate": [0, 0.02, 0.1, 0.2], "mean_fd": [0.1, 0.2, 0.3, 0.4], "site": ["a", "b", "a", "b"]}
    rates = group_scores.false_positives(pd.DataFrame(columns).assign(minutes_kept=5, share_filled=0))
    expected = {"All": 0.08, "Less motion": 0.01, "More motion": 0.15, "Site a": 0.05, "Site b": 0.11}
    assert rates["mean"].to_dict() == pytest.approx(expected)
    assert rates["sem"]["Site a"] == pytest.approx(np.std(columns["rate"], ddof=1) / np.sqrt(2))
