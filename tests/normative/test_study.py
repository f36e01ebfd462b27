from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load_file

from bids_brainode.errors import InputError
from bids_brainode.normative.model import score_person
from bids_brainode.normative.reference import save_reference


def test_patients_and_their_planted_regions_are_found(study, make):
    patients = study.participants.query("group == 'patient'")
    assert (patients.p < 0.05).mean() > 0.9
    regions = study.regions[study.regions.participant_id.isin(patients.participant_id)]
    planted = regions.region.isin(np.take(make.regions, make.planted))
    assert (regions.p_fwe[planted] < 0.05).mean() > 0.7
    assert (regions.p_fwe[~planted] < 0.05).mean() < 0.01


def test_the_contrast_finds_the_planted_regions(study, make):
    found = study.contrasts.query("p_fwe < 0.05 and effect > 0")
    assert set(found.region) == set(np.take(make.regions, make.planted))


def test_p_values_respect_their_floor_and_each_other(study):
    assert study.participants.p.min() == study.regions.p_fwe.min() == 1 / 41
    assert "1/41" in study.notes[0]
    regions = study.regions.dropna()
    assert (regions.p_fwe >= regions.p).all()
    assert regions.sort_values("z").p.is_monotonic_decreasing


def test_an_uncovered_region_keeps_an_empty_row(study, people):
    empty = study.regions[study.regions.z.isna()]
    assert set(empty.region) == {"region 9"}
    assert list(empty.participant_id) == [person.name for person in people[::5]]


def test_the_amount_of_data_is_recorded(study):
    first, second = study.participants.iloc[0], study.participants.iloc[2]
    assert (first.runs, first.seconds_kept, first.share_filled) == (2, 800, 0)
    assert (second.runs, second.seconds_kept, second.share_filled) == (1, pytest.approx(400), 0)
    assert list(study.explained.source) == ["site", "motion", "amount of data"]


def test_a_detector_never_sees_the_people_it_scores(make, people, tmp_path):
    other_data = replace(people[0], load_runs=people[45].load_runs)
    stored = []
    for name, first in {"before": people[0], "after": other_data}.items():
        reference = make.analyse([first, *people[1:4]], learn=True).reference
        save_reference(reference, tmp_path / name)
        stored.append(load_file(tmp_path / name / "reference.safetensors"))
    changed = {
        name.split(".")[0] for name in stored[0] if "detector" in name and (stored[0][name] != stored[1][name]).any()
    }
    own = [fold is reference.fold_for(people[0].name) for fold in reference.folds]
    assert changed == {f"fold{number}" for number in range(4) if not own[number]}


@pytest.mark.parametrize("count", [3, 4, 19])
def test_under_twenty_controls_there_are_ranks_but_no_p(make, people, count):
    result = make.analyse([*people[1 : count + 1], *people[40:43]])
    assert result.participants[["z", "rank"]].notna().all(axis=None)
    assert result.participants["rank"].between(1, count + 1).all()
    assert result.participants.p.isna().all()
    assert result.regions[["p", "p_fwe"]].isna().all(axis=None)
    assert result.hyperedges.p.isna().all()
    assert result.contrasts.empty
    assert "P-values need 20 controls" in result.notes[0]


def test_two_controls_score_nobody(make, people):
    result = make.analyse([*people[:2], people[40]])
    assert result.reference is None
    assert result.participants.z.isna().all()
    assert len(result.regions) == 3 * len(make.regions)


def test_without_groups_everyone_is_scored_against_the_rest(make, people):
    result = make.analyse([replace(person, covariates={}) for person in people[18:41]], control_label=None)
    assert result.participants.control.all()
    assert result.participants.z.idxmax() == 22
    assert "against the rest" in result.notes[0]


def test_a_group_at_a_site_without_controls_has_no_contrast_and_a_wider_null(make, people):
    elsewhere = [replace(person, covariates=person.covariates | {"site": "Z"}) for person in people[40:44]]
    result = make.analyse([*people[:24], *elsewhere])
    assert result.contrasts.empty
    assert any("aliased with site" in note for note in result.notes)
    assert any("Z (0)" in note for note in result.notes)
    at_home = [score_person(result.reference, person).z for person in people[40:44]]
    assert (result.participants.z[24:] < at_home).all()


def test_a_region_that_controls_lack_is_not_scored(make):
    controls = [make.person(number, missing=[7]) for number in range(6)]
    result = make.analyse([*controls, make.person(6, "patient")])
    assert set(result.regions[result.regions.z.isna()].region) == {"region 7"}
    assert result.regions.z.isna().sum() == 7


def test_bad_studies_are_refused_with_the_cause(make, people):
    with pytest.raises(InputError, match="one of: control, patient"):
        make.analyse(people, control_label="healthy")
    with pytest.raises(InputError, match="sub-0000 occur"):
        make.analyse([people[0], *people])
    with pytest.raises(InputError, match="sub-0000 has no value for the covariate age"):
        make.analyse([replace(people[0], covariates={"site": "A"}), *people[1:]])
    with pytest.raises(InputError, match="covariate code is text that differs for everyone"):
        make.analyse([replace(person, covariates={"code": person.name}) for person in people])
    with pytest.raises(InputError, match="Only 2 regions are covered in all runs of sub-0099"):
        make.analyse([make.person(99, missing=range(2, 50)), *people[:3]])
