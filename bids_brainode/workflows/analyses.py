"""Which of an output folder's runs the group level takes, and whether they may be analysed together."""

from collections.abc import Sequence
from pathlib import Path

from bids_brainode.errors import InputError, NothingMatchedError, UsageError
from bids_brainode.io.atlases import label_of
from bids_brainode.io.folder import differences
from bids_brainode.io.records import Record, by_analysis
from bids_brainode.settings import DENOISING, RESULT_OPTIONS, Settings, option


def select_analyses(settings: Settings, everything: list[Record]) -> dict[str, list[Record]]:
    if settings.bids_filter_file:
        raise UsageError("--bids-filter-file selects input files, so it is for the participant level only.")
    if not everything:
        raise InputError(
            f"{settings.output_dir} has no results of the participant level. Run that first, with this OUTPUT."
        )
    wanted = {
        "sub": settings.participant_label,
        "ses": settings.session_label,
        "task": settings.task_id,
        "atlas": tuple(label_of(Path(request)).casefold() for request in settings.atlases),
    }
    records = everything
    for key, values in wanted.items():
        present = {_entity(record, key) for record in records}
        if absent := [value for value in values if value not in present]:
            shown = ", ".join(sorted(filter(None, present))[:20]) or "none"
            raise NothingMatchedError(
                f"{settings.output_dir} has no selected run with {key}-{absent[0]}. Present: {shown}."
            )
        records = [record for record in records if not values or _entity(record, key) in values]
    return by_analysis(records, name_sessions=_has_sessions(everything))


def possible_analyses(everything: list[Record]) -> set[str]:
    return set(by_analysis(everything, name_sessions=_has_sessions(everything)))


def check_alike(settings: Settings, runs: Sequence[Record]) -> None:
    """Refuse runs that were made differently, and options that ask for runs made otherwise than these."""
    for run in runs:
        made = [
            record.settings | {"atlas_checksum": record.atlas_checksum, "input_desc": record.upstream}
            for record in (runs[0], run)
        ]
        if changes := differences(*made):
            raise InputError(
                f"{runs[0].name} and {run.name} were made with different settings: {changes}. "
                "Run the participant level on both alike."
            )
    asked = settings.as_json()
    for run in runs[:1]:
        # The group level has a use of its own for the seed.
        idle = ("random_seed", *(DENOISING if run.settings["input"] == "series" else ()))
        for name in RESULT_OPTIONS:
            if (
                name not in idle
                and getattr(settings, name) != getattr(Settings, name)
                and asked[name] != run.settings[name]
            ):
                raise UsageError(
                    f"{option(name)} acts at the participant level, which was run with {run.settings[name]}, "
                    f"not {asked[name]}."
                )


def _has_sessions(records: Sequence[Record]) -> bool:
    """Whether anyone has two. If not, labels such as dates tell only people apart, and must not split the study."""
    visits = {(record.label, record.entities.get("ses")) for record in records}
    return len(visits) > len({label for label, _ in visits})


def _entity(record: Record, key: str) -> str | None:
    return record.atlas.casefold() if key == "atlas" else record.entities.get(key)
