import numpy as np
import pandas as pd
import pytest
from nilearn.glm.first_level import make_first_level_design_matrix

from bids_brainode.errors import InputError
from bids_brainode.io.events import find_events, is_task, read_events
from bids_brainode.signal.task import HRF, task_regressors

TIMES = 0.98 + 2 * np.arange(100)
EVENTS = pd.DataFrame({"onset": [10, 51.3, 90, 140], "duration": [20, 2, 20, 2], "trial_type": list("abab")})


def write(path, table=EVENTS):
    path.parent.mkdir(parents=True, exist_ok=True)
    table.to_csv(path, sep="\t", index=False, na_rep="n/a")
    return path


@pytest.mark.parametrize(("model", "basis"), [("hrf", HRF), ("fir", "fir")])
def test_the_design_is_nilearns(tmp_path, model, basis):
    expected = make_first_level_design_matrix(TIMES, EVENTS, basis, drift_model=None, fir_delays=range(11))
    design = task_regressors(read_events(write(tmp_path / "events.tsv")), TIMES, model).rename(
        columns=lambda name: name[5:]
    )
    np.testing.assert_allclose(design, expected.drop(columns="constant")[design.columns], atol=1e-9)
    assert design.shape[1] == expected.shape[1] - 1


def test_trials_that_never_happened_and_missing_cells_are_taken(tmp_path):
    untidy = pd.DataFrame(
        {"onset": [10, np.nan, 50, 900], "duration": [np.nan, 1, 0, 1], "trial_type": [None] * 3 + ["z"]}
    )
    tidy = pd.DataFrame({"onset": [10, 50], "duration": 0})
    designs = [
        task_regressors(read_events(write(tmp_path / "events.tsv", table)), TIMES, "hrf") for table in (untidy, tidy)
    ]
    pd.testing.assert_frame_equal(*designs)
    assert task_regressors(read_events(write(tmp_path / "events.tsv", EVENTS[:0])), TIMES, "hrf").shape == (100, 0)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (EVENTS.assign(onset=EVENTS.onset * 1000), "Onsets must be seconds"),
        (EVENTS.assign(onset=[0, 40000, 80000, 120000]), "not milliseconds"),
        (EVENTS.assign(duration=EVENTS.duration * 1000), "not milliseconds"),
        (EVENTS.assign(onset="1,5"), "onset 1,5"),
        (EVENTS.drop(columns="duration"), "columns onset and duration"),
    ],
)
def test_unusable_events_are_refused(tmp_path, table, cause):
    with pytest.raises(InputError, match=cause):
        task_regressors(read_events(write(tmp_path / "events.tsv", table)), TIMES, "hrf")


def test_a_run_has_its_own_events_or_else_inherited_ones(tmp_path):
    shared = write(tmp_path / "task-go_events.tsv")
    own = write(tmp_path / "sub-01/ses-a/func/sub-01_ses-a_task-go_run-01_events.tsv")
    run = {"sub": "01", "ses": "a", "task": "go", "run": "1", "space": "MNI152NLin6Asym"}
    datasets = [tmp_path / "absent", tmp_path]
    assert find_events(datasets, run) == own
    assert find_events(datasets, run | {"run": "2"}) == shared
    assert find_events(datasets, run | {"task": "rest"}) is None


def test_a_task_is_not_taken_for_rest_by_its_spelling():
    assert all(is_task({"task": label}) for label in ("nback", "RSVPLanguage", "forrestgump", "restudy"))
    assert not any(is_task({"task": label}) for label in ("rest", "RestingState", "rsfMRI", "prerest", "sleeprest"))
