"""The group report: a section for each task, atlas and session."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from bids_brainode.errors import InputError
from bids_brainode.io.summaries import read_summaries
from bids_brainode.reports import group_connectivity, group_findings, group_sample, group_scores
from bids_brainode.reports.analysis import Analysis
from bids_brainode.reports.page import Panel, Section, draw_panels, write_page
from bids_brainode.reports.tables import ALPHA

Panels = dict[str, Callable[[Analysis], Panel]]


def write_group_report(output: Path) -> Path:
    """Write `group.html` for every finished group analysis, and return its path.

    Examples
    --------
    >>> write_group_report(Path("derivatives/brainode")).name  # doctest: +SKIP
    'group.html'
    """
    summaries = read_summaries(output)
    if not summaries:
        raise InputError(f"{output} holds no group analysis. Run the group level first.")
    sections = [_section(Analysis(output, summary)) for summary in summaries]
    methods = (summary.methods for summary in summaries)
    return write_page(output / "group.html", "group.html", methods, title="Group report", sections=sections)


def _section(analysis: Analysis) -> Section:
    summary = analysis.summary
    panels = draw_panels(_panels(analysis), analysis, summary.analysis)
    return Section(summary.analysis, summary.analysis.replace("_", " · "), panels)


def _panels(analysis: Analysis) -> Panels:
    opening: Panels = {"At a glance": _glance, "Who was included": group_sample.inclusion}
    connectivity: Panels = {"QC-FC": group_connectivity.qc_fc}
    if analysis.summary.has("connectome"):
        connectivity["Mean connectomes"] = group_connectivity.mean_connectomes
    if not analysis.summary.has("participants"):
        return opening | (connectivity if analysis.summary.has("qcfc") else {})
    compared = []
    # The panels that need these tables will each say that they cannot be read.
    with suppress(InputError):
        compared = analysis.scored["group"][~analysis.scored["control"]].unique()
    return {
        **opening,
        "Motion by group": group_sample.motion_balance,
        "Sites": group_sample.site_balance,
        **connectivity,
        "Person scores": group_scores.person_scores,
        "Calibration": group_scores.calibration,
        "What nuisance still explains": group_scores.explained,
        **{f"Contrast: {group}": partial(group_findings.contrast, group=group) for group in sorted(compared)},
        "Regions in single people": group_findings.regions_in_people,
        "Hyperedges": group_findings.hyperedges,
        "People": group_findings.people_table,
    }


def _glance(analysis: Analysis) -> Panel:
    summary = analysis.summary
    if not summary.has("participants"):
        return Panel(finding="Nobody could be scored.", notes=summary.notes)
    people = analysis.scored
    tiles = [(f"{people['z'].count():,} of {len(analysis.people):,}", "people scored")]
    if summary.control_label is not None:
        tiles.append((f"{people['control'].sum():,}", "of them controls"))
    if analysis.has_p:
        tiles.append((f"{(people['p'] < ALPHA).sum():,}", f"with p < {ALPHA} (chance: {ALPHA * len(people):.1f})"))
    if len(contrasts := analysis.read("contrasts")):
        differing = contrasts["region"][contrasts["p_fwe"] < ALPHA].nunique()
        tiles.append((f"{differing} of {len(analysis.regions):,}", "regions differ from the controls"))
    against = "the rest" if summary.control_label is None else "controls"
    adjusted = ", ".join(summary.covariates) + " and " * bool(summary.covariates) + "the amount of data"
    reading = f"Everyone is scored against {against}, allowing for {adjusted}."
    return Panel(reading, tiles=tiles, notes=summary.notes)
