"""The summary of one group analysis. It is written after the analysis's other files, and lists them."""

import re
from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from bids_brainode import __version__
from bids_brainode.atomic import write_bytes, write_text
from bids_brainode.errors import InputError
from bids_brainode.io.files import read_json, reading
from bids_brainode.io.folder import delete
from bids_brainode.io.names import group_file, reference_folder
from bids_brainode.io.records import check_format
from bids_brainode.io.tables import FORMAT_VERSION, write_json

# The group level's part of a person's page, or the place for it.
CASE_REPORT = re.compile(r'(?:<div id="case">.*?</div><!-- case -->\n)?(?=<section id="verdicts")', re.DOTALL)


@dataclass(frozen=True)
class Summary:
    """`analysis` is the prefix of its files. With no `control_label`, everyone was scored against the rest."""

    analysis: str
    control_label: str | None = None
    covariates: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    methods: str = ""
    # Sentences, by the term that was tested or the target that was predicted.
    findings: dict[str, list[str]] = field(default_factory=dict)
    predictions: dict[str, list[str]] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    warning: str = ""
    had_table: bool = False
    complete: bool = True
    files: list[str] = field(default_factory=list)
    software_version: str = __version__
    format_version: int = FORMAT_VERSION

    def file(self, kind: str) -> Path:
        return group_file(self.analysis, kind)

    def has(self, kind: str) -> bool:
        return self.file(kind).as_posix() in self.files


def read_summaries(output: Path) -> list[Summary]:
    summaries = [_read(path) for path in sorted(output.glob("group/*_summary.json"))]
    return [summary for summary in summaries if summary.complete]


def publish_analysis(stage: Path, output: Path, summary: Summary) -> list[str]:
    """Replace an analysis's files with those under `stage`, and return their names."""
    path = output / summary.file("summary")
    files = sorted(file.relative_to(stage).as_posix() for file in stage.rglob("*") if file.is_file())
    outdated = _read(path).files if path.exists() else []
    write_json(path, asdict(Summary(summary.analysis, complete=False, files=sorted({*outdated, *files}))))
    for name in files:
        write_bytes(output / name, (stage / name).read_bytes())
    delete(output, {*outdated} - {*files})
    write_json(path, asdict(summary) | {"files": files})
    return files


def retire_analyses(output: Path, possible: Collection[str]) -> None:
    """Delete analyses that no run belongs to any more, as when a second session puts the session in their names."""
    for summary in map(_read, sorted(output.glob("group/*_summary.json"))):
        if summary.analysis not in possible:
            delete(output, [*summary.files, summary.file("summary").as_posix()])


def _read(path: Path) -> Summary:
    try:
        content = read_json(path)
    except InputError:
        # A truncated summary vouches for nothing, and only their names say which files it listed.
        output, analysis = path.parents[1], path.name.removesuffix("_summary.json")
        found = [*output.glob(f"group/{analysis}_*"), *(output / reference_folder(analysis)).glob("*")]
        files = [file.relative_to(output).as_posix() for file in found if file != path and file.is_file()]
        return Summary(analysis, complete=False, files=files)
    check_format(content.get("format_version", 0), path)
    with reading(path):
        return Summary(**content)


def replace_case_report(page: Path, case: str) -> None:
    """Only this part of a person's page is replaced, because the rest takes far longer to draw."""
    text = page.read_text(encoding="utf-8")
    if (changed := CASE_REPORT.sub(lambda _: case and f"{case.strip()}\n", text, count=1)) != text:
        write_text(page, changed)


def clear_case_reports(output: Path) -> None:
    """Findings that a new group level is about to replace must not stay on anyone's page."""
    for page in output.glob("sub-*.html"):
        replace_case_report(page, "")
