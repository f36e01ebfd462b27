"""A person's report: a verdict on each run, then its figures."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from bids_brainode.errors import InputError
from bids_brainode.io.entities import entities_of, stem_of, without
from bids_brainode.io.names import RUN_FILES
from bids_brainode.io.records import Record, read_records
from bids_brainode.reports import run_filling, run_quality, run_scores
from bids_brainode.reports.page import Panel, Section, draw_panels, write_page
from bids_brainode.reports.run import Run

MOTION = {"Motion and flags": run_quality.motion}
FIGURES = {
    "Before and after": run_quality.carpets,
    "Filled samples": run_filling.traces,
    "Self-check": run_filling.self_check,
    "Connectome": run_quality.connectome,
    "Region scores": run_scores.region_scores,
    "Hyperedges": run_scores.hyperedges,
}
PANELS = {"usable": MOTION | FIGURES, "excluded": MOTION, "failed": {}}


def write_participant_report(output: Path, label: str) -> Path:
    """Write `sub-<label>.html` for all of one person's runs and atlases, and return its path.

    Examples
    --------
    >>> write_participant_report(Path("derivatives/brainode"), "01").name  # doctest: +SKIP
    'sub-01.html'
    """
    records = read_records(output, label)
    if not records:
        raise InputError(f"{output} holds no results for sub-{label}. Run the participant level first.")
    verdicts, sections = [], list(_pooled_sections(output, records))
    for record in records:
        verdict, *panels = draw_panels({"Verdict": _verdict, **PANELS[record.status]}, Run(output, record), record.name)
        sections.append(Section(record.name, _title(record.name), panels))
        verdicts.append((record.status, sections[-1], verdict))
    path, methods = output / f"sub-{label}.html", (record.methods for record in records)
    return write_page(path, "participant.html", methods, title=f"sub-{label}", verdicts=verdicts, sections=sections)


def _verdict(run: Run) -> Panel:
    record, quality = run.record, run.record.quality
    if record.status == "failed":
        return Panel(finding=str(record.reason))
    tiles = [(f"{quality['seconds_kept'] / 60:.1f}", "minutes kept")]
    if record.status == "usable":
        tiles.append((_percent(quality["share_reconstructed"]), "reconstructed"))
    else:
        tiles.append((_percent(quality["volumes_flagged"] / quality["volumes"]), "of volumes flagged"))
    if "regions" in quality:
        tiles.append((f"{quality['regions_lost']} of {quality['regions']}", "regions lost"))
    if quality["mean_fd"] is not None:
        tiles.append((f"{quality['mean_fd']:.2f} mm", "mean FD"))
    tiles.append((f"{quality['dof']:.0f}", "degrees of freedom"))
    if record.status == "excluded":
        return Panel(finding=f"Reason: {record.reason}.", tiles=tiles, notes=record.notes)
    scores = run.sidecar("regions")
    if scores["Calibrated"]:
        return Panel(finding=run_scores.as_a_whole(scores), tiles=tiles, notes=record.notes)
    uncalibrated = "The scores below are not calibrated. For z and p, run the group level or give --reference."
    return Panel(tiles=tiles, notes=[*record.notes, uncalibrated])


def _percent(share: float) -> str:
    return "<1%" if 0 < share < 0.01 else f"{share:.0%}"


def _pooled_sections(output: Path, records: Sequence[Record]) -> Iterator[Section]:
    """Scores of several runs together. With one run, they would repeat that run's."""
    usable = [record for record in records if record.status == "usable"]
    for path in sorted((output / f"sub-{records[0].label}").rglob(f"*_{RUN_FILES['pooled_regions']}")):
        shared = without(entities_of(path), ["desc"])
        runs = [record for record in usable if shared.items() <= entities_of(record.name).items()]
        if len(runs) > 1:
            makers = {"Region scores": partial(run_scores.region_scores, pooled=path)}
            panels = draw_panels(makers, Run(output, runs[0]), path.stem)
            yield Section(path.stem, f"{_title(stem_of(shared))} · {len(runs)} runs pooled", panels)


def _title(name: str) -> str:
    """A file's entities, less the person's."""
    return " · ".join(name.split("_")[1:])
