"""Run a plan's tests, predictions and export, and write their files under a staging folder."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from bids_brainode.arrays import Floats, Integers, ParallelMap
from bids_brainode.group.export import export_edges, export_measures
from bids_brainode.group.mean_shift import connectivity_of
from bids_brainode.group.measures import covered_by_all, lacking_regions_note, read_measures, run_measure_tests
from bids_brainode.group.membership import NO_GROUP
from bids_brainode.group.planning import Plan
from bids_brainode.group.staging import StagedFiles
from bids_brainode.group.study import visit_connectome
from bids_brainode.inputs.bids.names import entities_of
from bids_brainode.messages import logger, progress_of
from bids_brainode.outputs.derivatives import common_regions
from bids_brainode.outputs.files import term_file
from bids_brainode.outputs.methods import listed
from bids_brainode.outputs.summaries import Summary
from bids_brainode.reports import prediction_statements, statements
from bids_brainode.settings import Settings
from bids_brainode.stats.design import FEWEST_PEOPLE, PERSON, Design, is_number
from bids_brainode.stats.edges import Features, as_features
from bids_brainode.stats.families import FAMILY
from bids_brainode.stats.inference import as_atlas, run_designs
from bids_brainode.stats.levels import LEVELS
from bids_brainode.stats.prediction import predict
from bids_brainode.stats.repeated_design import RepeatedDesign
from bids_brainode.stats.tangent import shared_regions

LEADING_EDGES = 6


def run_analyses(
    settings: Settings,
    plans: Mapping[str, Plan],
    summaries: Sequence[Summary],
    work: Path,
    parallel_map: ParallelMap,
    device: torch.device,
) -> list[Summary]:
    """Run each plan, stage its files under `work`, and add to its study's summary. A joint plan gets its own."""
    known = {summary.analysis: summary for summary in summaries}
    for name, plan in plans.items():
        fitted = [design.covariates for design in plan.designs] + [target.covariates for target in plan.targets]
        summary = known.get(name, Summary(name, plan.studies[0].control_label, list(dict.fromkeys(chain(*fitted)))))
        known[name] = _run_plan(settings, plan, work / name, summary, parallel_map, device)
    return list(known.values())


def _run_plan(
    settings: Settings, plan: Plan, stage: Path, summary: Summary, parallel_map: ParallelMap, device: torch.device
) -> Summary:
    """Run one plan, and return `summary` with the findings, the notes and the methods text added."""
    runs = [run for visit in plan.runs for run in visit]
    regions = common_regions(settings.output_dir, runs)
    files = StagedFiles(stage, settings.output_dir, plan.name, runs, regions)
    kind = settings.connectome or "pearson"
    space = settings.connectome or "tangent"
    connectomes = _read_connectomes(settings.output_dir, plan, regions, kind, parallel_map)
    features = as_features(connectomes, kind)
    norm_methods = summary.methods

    people = _at_first_occasion(plan)
    described = people.drop(columns=[PERSON, "session", *plan.occasions, FAMILY], errors="ignore")
    files.write("demographics", demographics(described))
    excluded = [statements.why_left_out(study, label) for label, study in plan.left_out.items()]
    summary = replace(
        summary, methods=statements.sample_methods(runs, _session_names(plan), people["group"], excluded, len(regions))
    )
    summary = summary.adding(notes=[*(refusal.sentence for refusal in plan.refusals), *plan.notes])
    if lacking := _lacking_regions(connectomes, regions, space if plan.targets else kind):
        summary = summary.adding(notes=[lacking], methods=lacking)

    if plan.designs:
        summary = _test_edges(settings, plan, features, kind, files, summary, device)
    if plan.targets:
        summary = _predict(settings, plan, connectomes, space, files, summary)
    # Quality control has written it, except for a joint plan or a named analysis.
    if not files.path("atlas").exists():
        files.write("atlas", regions)
    if not plan.occasions:
        summary = summary.adding(notes=export_edges(plan, features, kind, files, parallel_map))
    if settings.measures:
        # The measures are of the kept volumes alone.
        scrubbed = _read_connectomes(settings.output_dir, plan, regions, "scrubbed", parallel_map)
        lacked = ~covered_by_all(regions)
        scrubbed[:, lacked] = np.nan
        scrubbed[:, :, lacked] = np.nan
        if lacking := lacking_regions_note(settings.measures, regions):
            summary = summary.adding(notes=[lacking], methods=lacking)
        connectivity = connectivity_of(scrubbed, regions["network"])
        measures = read_measures(plan, list(dict.fromkeys(settings.measures)), files, parallel_map)
        summary = run_measure_tests(settings, plan, measures, connectivity, files, summary, device)
        if not plan.occasions:
            export_measures(plan, measures, connectivity.mean, files)
    if settings.reports and (plan.designs or plan.targets):
        from bids_brainode.reports.group_tests import write_figures

        write_figures(stage, summary, "tangent space" if kind == "tangent" else "Fisher's z")
    return summary.adding(methods=norm_methods)


def _at_first_occasion(plan: Plan) -> pd.DataFrame:
    """Take each person's first row. A group that changes within people names a state, and is nobody's group."""
    column = "task" if plan.tasks else "session"
    order = pd.Index(plan.tasks or plan.sessions)
    people = plan.table.sort_values(column, key=order.get_indexer, kind="stable").drop_duplicates(PERSON)
    return people.assign(group=NO_GROUP) if plan.changes("group") else people


def _test_edges(
    settings: Settings,
    plan: Plan,
    features: Features,
    kind: str,
    files: StagedFiles,
    summary: Summary,
    device: torch.device,
) -> Summary:
    logger.info("%s: testing %s.", plan.name, listed(design.term for design in plan.designs))
    atlas = as_atlas(files.regions, len(files.regions))
    features = replace(features, hypothesis=plan.hypothesis)
    family = {"Family": statements.family(plan.hypothesis)} if plan.hypothesis else {}
    result = run_designs(
        features, plan.designs, atlas, seed=settings.random_seed, nprocs=settings.nprocs, device=device
    )
    findings = {design.term: statements.findings(design, result) for design in plan.designs}
    models = {design.term: statements.model(design, result) for design in plan.designs}
    adjusted = {design.term: list(design.covariates) for design in plan.designs}
    for level in LEVELS:
        table = getattr(result, level)
        if len(table.columns):
            files.write(f"{level}_stats", table, Connectome=kind, Terms=models, Covariates=adjusted, **family)
    files.write("leading", pd.concat(_leading(plan, design, features, result.edges) for design in plan.designs))
    for term, table in result.regions.groupby("term", sort=False):
        files.write_maps(term_file(plan.name, list(findings), term), table, Term=term)
    summary = replace(summary, findings=findings, term_covariates=adjusted)
    return summary.adding(methods=statements.test_methods(plan.designs, result, kind))


def _predict(
    settings: Settings, plan: Plan, connectomes: Floats, space: str, files: StagedFiles, summary: Summary
) -> Summary:
    logger.info("%s: predicting %s.", plan.name, listed(str(target.factor) for target in plan.targets))
    results = [
        predict(connectomes, space, target, seed=settings.random_seed, nprocs=settings.nprocs)
        for target in plan.targets
    ]
    scores = pd.concat(result.scores for result in results)
    quality = pd.concat(result.summary for result in results)
    for column in plan.occasions:
        scores.insert(1, column, plan.table[column][scores.index].to_numpy())
    removed = {str(target.factor): list(target.covariates) for target in plan.targets}
    files.write("prediction", scores, Connectome=space)
    files.write("prediction_stats", quality, Connectome=space, Covariates=removed)
    sentences = {str(target.factor): prediction_statements.predicted(target, quality) for target in plan.targets}
    summary = replace(summary, predictions=sentences, target_covariates=removed)
    return summary.adding(methods=prediction_statements.prediction_methods(plan.targets, quality, space))


def _read_connectomes(output: Path, plan: Plan, regions: pd.DataFrame, kind: str, parallel_map: ParallelMap) -> Floats:
    """Read each visit's pooled connectome. Tangent ones start from Pearson's."""
    read = partial(visit_connectome, output, regions, "pearson" if kind == "tangent" else kind)
    connectomes = np.empty((len(plan.runs), len(regions), len(regions)), np.float32)
    for row, matrix in enumerate(progress_of(parallel_map(read, plan.runs), len(plan.runs), "Reading connectomes")):
        connectomes[row] = matrix
    return connectomes


def _lacking_regions(connectomes: Floats, regions: pd.DataFrame, kind: str) -> str | None:
    """Say how a kind of connectome in which each edge depends on all regions allowed for those that some lack."""
    covered = (regions["coverage"] > 0).sum()
    if kind == "partial" and (shared := (regions["coverage"] == 1).sum()) < covered:
        return f"Partial correlations regressed out only the {shared} of {covered} regions that every run had."
    if kind == "tangent" and (shared := shared_regions(connectomes).sum()) < covered:
        return (
            f"The tangent space was that of the {shared} of {covered} regions that everyone had, and the edges of the "
            "others were approximated to first order."
        )
    return None


def demographics(people: pd.DataFrame) -> pd.DataFrame:
    """Tabulate each group's size, its count in each category, and the mean and SD of each number."""
    rows = []
    for group, members in people.groupby("group"):
        rows.append({"group": group, "variable": "people", "n": len(members)})
        for name, values in members.drop(columns="group").items():
            about = {"group": group, "variable": "people (column)" if name == "people" else name}
            count = values.count()
            if not is_number(people[name]):
                rows += [about | {"level": level, "n": n} for level, n in values.value_counts().sort_index().items()]
            elif count:
                moments = {"mean": values.mean(), "sd": values.std()} if count >= FEWEST_PEOPLE else {}
                rows.append(about | {"n": count} | moments)
    return pd.DataFrame(rows, columns=["group", "variable", "level", "n", "mean", "sd"])


def _leading(plan: Plan, design: Design, features: Features, edges: pd.DataFrame) -> pd.DataFrame:
    """Tabulate each person's adjusted value on the edges with the smallest p, and where they belong in its plot."""
    best = edges[edges["term"] == design.term].reset_index(drop=True).dropna(subset="p").nsmallest(LEADING_EDGES, "p")
    placed, order = _places(plan, design)
    responses = design.response(features.take(best.index.to_numpy()))
    tables = [
        placed.assign(
            term=design.term, region=edge.region, other_region=edge.other_region, value=design.adjusted(values)
        )
        for edge, values in zip(best.itertuples(), responses.T, strict=True)
    ]
    columns = ["term", "region", "other_region", *placed, "value"]
    return pd.concat([table.iloc[order] for table in tables])[columns] if tables else pd.DataFrame(columns=columns)


def _places(plan: Plan, design: Design) -> tuple[pd.DataFrame, Integers]:
    """Place each row of a design's response in its plot, and give the order in which to draw them."""
    # A paired model takes a measure from the first session.
    people = plan.table.loc[design.rows if design.baseline is None else design.baseline]
    between = [factor for factor in design.factors if not factor.paired]
    categories = [factor.column for factor in between if factor.level is not None]
    numbers = [factor.column for factor in between if factor.level is None]
    value_name = "Connectivity" if design.baseline is None else "Change in connectivity"
    # The reference comes first, so that it is drawn first.
    rank = design.cells if numbers else design.terms[:, -1]
    if isinstance(design, RepeatedDesign):
        repeated = design.repeated
        people = people.iloc[design.persons].assign(**{repeated.column: np.take(repeated.levels, design.sessions)})
        categories.append(repeated.column)
        value_name = "Less the person's mean"
        rank = rank[design.persons] * len(repeated.levels) + design.sessions
    people = people.reset_index(drop=True)
    placed = pd.DataFrame(
        {
            PERSON: people[PERSON],
            "level": people[categories].agg(", ".join, axis=1) if categories else None,
            "x_name": numbers[0] if numbers else None,
            "x": people[numbers[0]] if numbers else np.nan,
            "value_name": value_name,
        }
    )
    return placed, np.argsort(rank, kind="stable")


def _session_names(plan: Plan) -> list[str]:
    """List a plan's sessions in their order. There are none if nobody came twice."""
    session = entities_of(f"{plan.studies[0].name}_summary").get("ses")
    return plan.sessions or ([session] if session else [])
