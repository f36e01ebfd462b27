"""Where each result lies, relative to OUTPUT."""

from collections.abc import Mapping
from pathlib import Path

from bids_brainode.io.entities import stem_of

# One for each acquisition, whatever the atlases.
SOURCE_FILES = {"outliers": "outliers.tsv", "motion": "motion.tsv"}
RUN_FILES = {
    "coverage": "stat-coverage_bold.tsv",
    "denoised": "stat-mean_desc-denoised_timeseries.tsv",
    "reconstructed": "stat-mean_desc-reconstructed_timeseries.tsv",
    "uncertainty": "stat-sd_desc-reconstructed_timeseries.tsv",
    "connectome": "stat-pearsoncorrelation_desc-reconstructed_relmat.tsv",
    "scrubbed": "stat-pearsoncorrelation_desc-scrubbed_relmat.tsv",
    "hyperedges": "desc-hyperedges_scores.tsv",
    "regions": "desc-regions_scores.tsv",
    "carpet": "desc-raw_carpet.png",
    "record": "qc.json",
    "pooled_connectome": "stat-pearsoncorrelation_desc-pooled_relmat.tsv",
    "pooled_regions": "desc-pooled_scores.tsv",
}
GROUP_FILES = {
    "participants": "desc-participants_scores.tsv",
    "regions": "desc-regions_scores.tsv",
    "hyperedges": "desc-hyperedges_scores.tsv",
    "contrasts": "desc-contrast_scores.tsv",
    "explained": "desc-explained_variance.tsv",
    "connectome": "stat-pearsoncorrelation_desc-reconstructed_relmat.tsv",
    "scrubbed": "stat-pearsoncorrelation_desc-scrubbed_relmat.tsv",
    "qcfc": "desc-qcfc_edges.tsv",
    "atlas": "regions.tsv",
    "people": "people.tsv",
    "qc": "qc.tsv",
    "summary": "summary.json",
}


def run_file(entities: Mapping[str, str], atlas: str, kind: str) -> Path:
    """The file of one `kind`, a key of `SOURCE_FILES` or `RUN_FILES`."""
    subject = Path(f"sub-{entities['sub']}")
    session = subject / f"ses-{entities['ses']}" if "ses" in entities else subject
    if kind in SOURCE_FILES:
        return session / "func" / f"{stem_of(entities)}_{SOURCE_FILES[kind]}"
    folder = subject / "figures" if kind == "carpet" else session / "func"
    return folder / f"{stem_of(entities)}_atlas-{atlas}_{RUN_FILES[kind]}"


def group_file(analysis: str, kind: str) -> Path:
    """The file of one `kind`, a key of `GROUP_FILES`, for an analysis such as `task-rest_atlas-CC200`."""
    return Path("group") / f"{analysis}_{GROUP_FILES[kind]}"


def reference_folder(analysis: str) -> Path:
    return Path("group") / "reference" / analysis


def own_uri(path: Path) -> str:
    return f"bids::{path.as_posix()}"
