"""`bids-brainode INPUT OUTPUT participant|group`."""

import sys

from bids_brainode.cli.arguments import limit_threads, run
from bids_brainode.cli.parser import parse_settings
from bids_brainode.settings import Settings


def main(arguments: list[str] | None = None) -> int:
    settings = parse_settings(arguments)
    command = ["bids-brainode", *(sys.argv[1:] if arguments is None else arguments)]
    # Runs are spread over processes. One thread in each also keeps results the same for any --nprocs.
    limit_threads(1)
    return run("bids-brainode", settings.verbose, lambda: _run_level(settings, command))


def _run_level(settings: Settings, command: list[str]) -> int:
    from bids_brainode.io.provenance import Job

    if settings.level == "participant":
        from bids_brainode.workflows.participant import run_participant_level

        return run_participant_level(settings, Job(command))
    from bids_brainode.workflows.group import run_group_level

    return run_group_level(settings, Job(command))
