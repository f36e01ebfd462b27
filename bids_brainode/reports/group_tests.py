"""The group report's opening: what the tests and predictions found. Their figures are also files, for a paper."""

import errno
import io
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from bids_brainode.atomic import write_bytes
from bids_brainode.measures.table import MEASURES
from bids_brainode.messages import logger
from bids_brainode.outputs.files import term_file
from bids_brainode.outputs.summaries import Summary
from bids_brainode.reports import effects
from bids_brainode.reports.drawing import NO_METADATA, file_as_data_uri, house_style, laid_out
from bids_brainode.reports.headlines import headline, in_networks
from bids_brainode.reports.page import Panel
from bids_brainode.reports.regions import has_coordinates
from bids_brainode.reports.results import Results
from bids_brainode.reports.tables import ALPHA, Cell, Table, formatted, tabulate
from bids_brainode.reports.wording import plainly, term_as_title, term_in_words

Panels = dict[str, Callable[[Results], Panel]]
DPI = 300
MOST_ROWS = 200
# Of a measure with no significant region.
CLOSEST_ROWS = 3
SIZES = (
    "The effect size is Cohen's d, of the change if sessions are paired, or the partial r if the term has a measure."
)
UNSIGNED = "This test has no direction: the pairwise tests give that. Its effect size is the partial eta squared."
INFLATED = "Rows that are selected for their p have inflated effect sizes."


def write_figures(stage: Path, summary: Summary, unit: str) -> None:
    """Draw each figure from the staged tables, whose edges are in this `unit`. One that fails costs only itself."""
    results = Results(stage, summary)
    makers: dict[Path, Callable[[], Figure]] = {}
    for term in summary.findings:
        edges = results.tested("edges_stats", term)
        if edges["p"].isna().all():
            continue
        path = partial(_figure_file, summary, term)
        is_slope = (results.tested("leading", term)["x_name"] == term).any()
        label = f"Effect ({unit} per unit of {term_in_words(term)})" if is_slope else f"Effect ({unit})"
        if effects.is_unsigned(edges):
            label = "Partial eta squared"
        networks = results.read("networks_stats") if results.path("networks_stats").exists() else edges[:0]
        makers[path("matrix")] = partial(
            effects.draw_difference,
            edges,
            networks[networks["term"] == term],
            results.regions,
            term_in_words(term),
            label,
        )
        if len(found := _for_the_brain(results, term)[0]) and has_coordinates(results.regions):
            makers[path("brain")] = partial(effects.draw_edges, found, results.regions, label)
        makers[path("leading")] = partial(effects.draw_leading, results.tested("leading", term), unit)
    for target in summary.predictions:
        scores = results.read("prediction").query("target == @target")
        quality = results.read("prediction_stats").query("target == @target")
        makers[_figure_file(summary, target, "prediction")] = partial(effects.draw_prediction, scores, quality)
    for name, make in makers.items():
        try:
            with house_style():
                figure = laid_out(make())
                # Other fonts than matplotlib's need some room.
                margin = figure.bbox_inches.padded(0.1)
                svg = io.BytesIO()
                png = io.BytesIO()
                figure.savefig(svg, format="svg", metadata=NO_METADATA, bbox_inches=margin)
                figure.savefig(png, format="png", dpi=DPI, bbox_inches=margin)
        except Exception as error:
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            logger.warning("%s could not be drawn. %s: %s", name.name, type(error).__name__, error)
            logger.debug("Traceback", exc_info=error)
        else:
            # A failure to write is the disk's and not the figure's, and stops the job.
            write_bytes(stage / name, svg.getvalue())
            write_bytes((stage / name).with_suffix(".png"), png.getvalue())


def panels(summary: Summary, about_sample: Panels | None = None) -> Panels:
    """List the panels by title. Those `about_sample` come straight after what was found."""
    made: Panels = {}
    if summary.findings or summary.predictions:
        made["What was found"] = _found
    made |= about_sample or {}
    titles = {term: term_as_title(term) for term in summary.findings}
    for term, title in titles.items():
        # Columns such as `age` and `Age` must not lose each other's panels.
        name = title if list(titles.values()).count(title) == 1 else term
        made[f"{name}: differences"] = partial(_differences, term=term)
        if _figure_file(summary, term, "brain").as_posix() in summary.files:
            made[f"{name}: on the brain"] = partial(_brain, term=term)
        made[f"{name}: leading edges"] = partial(_leading, term=term)
        if summary.has("measures_stats"):
            made[f"{name}: measures"] = partial(_measures, term=term)
    for target in summary.predictions:
        made[f"Predicting {term_in_words(target)}"] = partial(_prediction, target=target)
    return made | ({"Demographics": _demographics} if summary.has("demographics") else {})


def _figure_file(summary: Summary, term: str, name: str) -> Path:
    stem = term_file(summary.analysis, list(summary.predictions if name == "prediction" else summary.findings), term)
    return summary.place(stem.parent / "figures" / f"{stem.name}_desc-{name}_plot.svg")


def _image(results: Results, term: str, name: str) -> str | None:
    """Read a stored figure. None if it failed, or if the analysis was run without reports."""
    path = _figure_file(results.summary, term, name)
    return (
        file_as_data_uri((results.output / path).read_text("utf-8"))
        if path.as_posix() in results.summary.files
        else None
    )


def _for_the_brain(results: Results, term: str) -> tuple[pd.DataFrame, str]:
    edges = results.tested("edges_stats", term)
    components = results.tested("components_stats", term)
    if len(found := edges[edges["p_fwe"] < ALPHA]):
        return found, "The edges that are significant after correction"
    inside = edges["component"].isin(components["component"][components["p_fwe"] < ALPHA])
    return edges[inside], "No edge is significant alone. These form the significant components, a secondary test"


def _found(results: Results) -> Panel:
    summary = results.summary
    reading = []
    if summary.findings:
        reading.append(
            f"The edges are the primary test, at a family-wise error rate of {ALPHA:.0%}. The other levels are "
            "secondary: each is corrected within itself, so taking the best of them would be several chances."
        )
    if (count := len(summary.findings)) > 1:
        reading.append(f"No p is corrected over the {count} contrasts. For that, ask for p < {ALPHA / count:.2g}.")
    reading.append(f"The figures of tests and predictions are also files in {summary.folder}/figures, as SVG and PNG.")
    paragraphs: list[list[str]] = []
    secondary = {}
    for term, sentences in summary.findings.items():
        networks = in_networks(term, results.tested("networks_stats", term)) if summary.has("networks_stats") else []
        opening = headline(term, results.tested("edges_stats", term), results.regions)
        secondary[len(paragraphs)] = " ".join(sentences[1:])
        paragraphs.append([opening, sentences[0], *networks])
    paragraphs += map(list, summary.predictions.values())
    # An analysis across sessions has no other place for its notes.
    notes = () if summary.has("people") else summary.notes
    return Panel(" ".join(reading), statements=paragraphs, asides=secondary, notes=notes)


def _estimates(table: pd.DataFrame, names: list[str], caption: str) -> Table:
    """Tabulate the columns that name each row, and its effect. Results from before 0.4.0 have no effect size."""
    effect = ["f"] if effects.is_unsigned(table) else ["estimate", "ci_low", "ci_high"]
    renamed = table.rename(columns={"effect": "estimate"})
    return tabulate(renamed.filter([*names, "n", *effect, "effect_size", "p_fwe"]), caption)


def _listed(table: pd.DataFrame, names: list[str], caption: str) -> list[Table]:
    found = table[table["p_fwe"] < ALPHA].sort_values(["p_fwe", "p"], kind="stable")
    if found.empty:
        return []
    if len(found) > MOST_ROWS:
        caption += f": the first {MOST_ROWS} of {len(found):,}"
    return [_estimates(found.head(MOST_ROWS), names, caption)]


def _about_sizes(table: pd.DataFrame) -> str:
    if "effect_size" not in table:
        return ""
    return f" {UNSIGNED if effects.is_unsigned(table) else SIZES} {INFLATED}"


def _differences(results: Results, term: str) -> Panel:
    tested = partial(results.tested, term=term)
    tables = _listed(tested("edges_stats"), ["region", "other_region"], "Significant edges")
    if results.summary.has("networks_stats"):
        tables += _listed(tested("networks_stats"), ["network", "other_network"], "Significant networks")
    centres = results.regions[["region", "x", "y", "z"]].dropna().set_index("region").round().astype(int)
    places = centres.astype(str).agg(", ".join, axis=1) if len(centres) else {}
    tables += _listed(
        tested("regions_stats").assign(centre=lambda table: table["region"].map(places)),
        ["region", "centre"] if len(centres) else ["region"],
        "Regions whose edges differ (gains and losses can cancel in the effect on their mean)",
    )
    colours = "Red is a positive effect (hyperconnectivity, for a group against the controls) and blue a negative one."
    if effects.is_unsigned(tested("edges_stats")):
        colours = "Darker is a larger effect."
    dots = "Dots mark significant pairs of networks. " if results.summary.has("networks_stats") else ""
    return Panel(
        f"{colours} Below the diagonal is every effect, and above it only those that are significant after correction. "
        f"{dots}Grey was not tested.{_about_sizes(tested('edges_stats')) if tables else ''}",
        image=_image(results, term, "matrix"),
        tables=tables,
    )


def _measures(results: Results, term: str) -> Panel:
    tested = results.tested("measures_stats", term)
    if tested.empty:
        return Panel(finding="No measure could be tested for this term.")
    tables = []
    for name, rows in tested.groupby("measure", sort=False):
        label = MEASURES[name].label if name in MEASURES else name
        if rows["region"].isna().all():
            tables.append(_estimates(rows, [], f"Whole graph: {label}"))
        elif significant := _listed(rows, ["region"], f"Significant regions in {label}"):
            tables += significant
        elif rows["p"].notna().any():
            closest = rows.dropna(subset="p").nsmallest(CLOSEST_ROWS, "p")
            tables.append(_estimates(closest, ["region"], f"The lowest p-values in {label}, none significant"))
    return Panel(
        "Effects are in each measure's units, or for a relative one in SDs of the person's own edges. "
        "A regional measure is corrected over its regions. No p is corrected over "
        f"the measures, so each one is a further chance.{_about_sizes(tested)}",
        tables=tables,
    )


def _brain(results: Results, term: str) -> Panel:
    edges, which = _for_the_brain(results, term)
    reading = f"{which}. The side views show the edges within one hemisphere."
    if len(edges) > effects.MOST_EDGES_DRAWN:
        reading += f" The {effects.MOST_EDGES_DRAWN} clearest of {len(edges):,} are drawn."
    return Panel(reading, image=_image(results, term, "brain"))


def _leading(results: Results, term: str) -> Panel:
    found = (results.tested("edges_stats", term)["p_fwe"] < ALPHA).any()
    return Panel(
        "A dot for each person on the edges with the smallest p, after removing the covariates. These were picked from "
        "all tested edges, so their effects look larger than they would in a new sample.",
        image=_image(results, term, "leading"),
        caution="" if found else "None of these is significant after correction.",
    )


def _prediction(results: Results, target: str) -> Panel:
    table = results.read("prediction_stats").query("target == @target")
    return Panel(
        "Each person is predicted by a model that never saw them. The connectome's model has the covariates removed. "
        "The intervals do not include the variation from training on other people.",
        image=_image(results, target, "prediction"),
        tables=[tabulate(table[["held_out", "model", "metric", "value", "ci_low", "ci_high", "p"]])],
    )


def _demographics(results: Results) -> Panel:
    cells: dict[str, dict[str, str]] = {}
    table = results.read("demographics")
    for row in table.itertuples():
        title = f"{row.variable}: {row.level}"
        text = f"{row.n:,}"
        if row.variable == "people":
            title = "People"
        elif pd.isna(row.level):
            title = f"{plainly(row.variable)}, mean (SD)"
            text = f"{formatted(row.mean, '.3g')} ({formatted(row.sd, '.3g')})"
        cells.setdefault(title, {})[row.group] = text
    groups = list(table["group"].unique())
    rows = [
        [Cell(title), *(Cell(by_group.get(group, "n/a" if title.endswith("(SD)") else "0")) for group in groups)]
        for title, by_group in sorted(cells.items(), key=lambda item: (item[0] != "People", item[0].split(":")[0]))
    ]
    headings = [(name, False) for name in ["", *groups]]
    return Panel(
        "Everyone who was included, at their first session or task. A test that some cannot enter gives its own n.",
        tables=[Table("", headings, rows)],
    )
