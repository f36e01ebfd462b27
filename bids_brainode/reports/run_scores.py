"""A run's region scores and hyperedges. Without a reference, neither is a finding."""

from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from bids_brainode.io.files import read_json
from bids_brainode.io.tables import read_table
from bids_brainode.reports.brain import draw_regions, how_to_read
from bids_brainode.reports.drawing import BLUE, FAINT, GREY, VERMILION, short
from bids_brainode.reports.page import NOT_NORMAL, Panel
from bids_brainode.reports.run import Run, span_of, timed_canvas
from bids_brainode.reports.tables import ALPHA, P_FORMAT, counted, formatted, tabulate

LISTED_REGIONS, LISTED_HYPEREDGES = 5, 6
DIRECTION_COLOURS = {"too much": VERMILION, "too little": BLUE}
NO_P = "The reference has too few controls for p-values, so nothing here counts as a finding."


def region_scores(run: Run, pooled: Path | None = None) -> Panel:
    """The run's own scores, or the `pooled` ones that it is part of."""
    path, regions = pooled or run.path("regions"), run.regions
    scores, sidecar = read_table(path), read_json(path.with_suffix(".json"))
    value = "z" if sidecar["Calibrated"] else "score"
    if scores[value].isna().all():
        return Panel(finding=f"No region could be scored. {NOT_NORMAL}")
    ranked = scores.dropna(subset=value).sort_values(value, ascending=False, kind="stable")
    if not sidecar["Calibrated"]:
        highest = ranked.head(LISTED_REGIONS)
        ringed = pd.Series(scores.index.isin(highest.index))
        return Panel(
            f"{how_to_read(regions)} Darker regions took part in more unusual co-activations. Rings mark the "
            "highest scores, which every run has.",
            draw_regions(regions, scores["score"], ringed, "Uncalibrated score", signed=False, reach=1),
            [tabulate(highest[["region", "score"]])],
            caution="These scores are not calibrated: they are not findings, and cannot be compared between people.",
        )
    found = scores["p_fwe"] < ALPHA
    listed = ranked[found[ranked.index] | ranked.index.isin(ranked.index[:LISTED_REGIONS])]
    return Panel(
        f"{how_to_read(regions)} Red is more unusual than the reference's controls. Rings mark a corrected p under "
        f"{ALPHA}. With n controls, it cannot fall below 1/(n + 1).",
        draw_regions(regions, scores["z"], found, "z against the reference", signed=True, reach=4),
        [tabulate(listed[["region", "z", "p", "p_fwe"]], "The highest regions")],
        finding=_calibrated_finding(sidecar, int(found.sum())),
        caution=NO_P * (sidecar["PersonP"] is None),
    )


def hyperedges(run: Run) -> Panel:
    edges, sidecar = read_hyperedges(run.path("hyperedges"))
    if edges.empty:
        return Panel(finding=f"This run yielded no hyperedge. {NOT_NORMAL}")
    what = "A hyperedge is a group of regions that co-activate. "
    if not sidecar["Calibrated"]:
        highest = _numbered(edges.drop_duplicates("regions").head(LISTED_HYPEREDGES))
        return Panel(
            what + "Each bar is the window in which one scored highest.",
            _timeline(run, highest, "Uncalibrated: the highest scores, not findings"),
            [tabulate(highest[["number", "regions", "score"]])],
            caution="This timeline is uncalibrated. Every run has a highest score, so a bar is not an event's onset.",
        )
    found = _numbered(edges[edges["p"] < ALPHA])
    if found.empty:
        return Panel(
            what + "The time of one is shown only when it beats the controls' strongest.",
            tables=[
                tabulate(edges.head(LISTED_REGIONS)[["regions", "direction", "p"]], "The strongest, none a finding")
            ],
            finding=f"No hyperedge beats the null, so no onset is shown. {NOT_NORMAL}",
            caution=NO_P * bool(edges["p"].isna().all()),
        )
    return Panel(
        what + "Each bar is the window in which one was most unusual, and its ends are approximate. p is corrected "
        "for all groups and windows.",
        _timeline(run, found, f"Hyperedges with p < {ALPHA}"),
        [tabulate(found[["number", "regions", "direction", "onset", "duration", "p"]])],
        finding=f"{counted(len(found), 'hyperedge beats', 'hyperedges beat')} the null.",
    )


def read_hyperedges(path: Path) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The table, with room between its members' names, and its sidecar."""
    edges, sidecar = read_table(path), read_json(path.with_suffix(".json"))
    names = [" · ".join(members.split(sidecar["regions"]["Delimiter"])) for members in edges["regions"]]
    return edges.assign(regions=names), sidecar


def as_a_whole(sidecar: dict[str, Any]) -> str:
    z, p = formatted(sidecar["PersonZ"], "z.2f"), formatted(sidecar["PersonP"], P_FORMAT)
    return f"Against the reference, z = {z} and p = {p} over all regions."


def _calibrated_finding(sidecar: dict[str, Any], found: int) -> str:
    whole = as_a_whole(sidecar)
    if sidecar["PersonP"] is None:
        return whole
    regions = f"{counted(found, 'region has', 'regions have')} a corrected p under {ALPHA}."
    return f"{whole} {regions}" + f" {NOT_NORMAL}" * (not found)


def _numbered(edges: pd.DataFrame) -> pd.DataFrame:
    return edges.assign(number=range(1, len(edges) + 1))


def _timeline(run: Run, edges: pd.DataFrame, title: str) -> Figure:
    start, end = span_of(run.reconstructed[1])
    end = max(end, (edges["onset"] + edges["duration"]).max())
    figure, (ax,) = timed_canvas(0.9 + 0.36 * len(edges), 1, (start, end))
    colours = [DIRECTION_COLOURS.get(direction, GREY) for direction in edges["direction"]]
    ax.hlines(edges["number"], start, end, FAINT, linewidth=0.8, zorder=0)
    ax.barh(edges["number"], edges["duration"], 0.28, edges["onset"], color=colours)
    for edge in edges.itertuples():
        direction = f"{edge.direction.capitalize()}: " if edge.direction in DIRECTION_COLOURS else ""
        ax.text(start + (end - start) / 100, edge.number - 0.25, short(direction + edge.regions, 120), fontsize=7.5)
    ax.set(title=title, ylabel="Hyperedge", yticks=edges["number"], ylim=(len(edges) + 0.45, 0.25))
    return figure
