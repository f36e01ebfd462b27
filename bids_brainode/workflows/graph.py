"""The Nipype workflow of one run: three thin nodes over the steps."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nipype.interfaces.base import BaseInterfaceInputSpec, SimpleInterface, TraitedSpec, traits
from nipype.pipeline.engine import Node
from niworkflows.engine.workflows import LiterateWorkflow

from bids_brainode.errors import InputError
from bids_brainode.io import methods
from bids_brainode.io.records import Record
from bids_brainode.workflows.denoise import denoise
from bids_brainode.workflows.messages import explain
from bids_brainode.workflows.tasks import Draft


@dataclass(frozen=True)
class _Failure:
    """Passed down the graph instead of raised, because Nipype would bury the message in a traceback."""

    message: str


class _Inputs(BaseInterfaceInputSpec):
    draft = traits.Any(mandatory=True)


class _Outputs(TraitedSpec):
    draft = traits.Any()


class _Step(SimpleInterface):
    input_spec = _Inputs
    output_spec = _Outputs

    def _run_interface(self, runtime: Any) -> Any:
        draft = self.inputs.draft
        try:
            self._results["draft"] = draft if isinstance(draft, _Failure) else self._apply(draft)
        except Exception as error:
            self._results["draft"] = _Failure(explain(error))
        return runtime

    def _apply(self, draft: Draft) -> Draft:
        raise NotImplementedError


class Denoise(_Step):
    def _apply(self, draft: Draft) -> Draft:
        return denoise(draft)


class Fill(_Step):
    def _apply(self, draft: Draft) -> Draft:
        from bids_brainode.workflows.fill import fill

        return _for_usable(fill, draft)


class Score(_Step):
    def _apply(self, draft: Draft) -> Draft:
        from bids_brainode.workflows.score import score

        return _for_usable(score, draft)


def init_run_wf(draft: Draft, base_dir: Path) -> LiterateWorkflow:
    task, settings = draft.task, draft.task.settings
    workflow = LiterateWorkflow("run")
    workflow.base_dir = str(base_dir)
    workflow.config["execution"] = {
        "crashdump_dir": str(base_dir),
        "create_report": False,
        "remove_unnecessary_outputs": False,
    }
    workflow.__desc__ = (
        methods.opening(task.context.dataset)
        + methods.denoising(settings, [record.atlas for record in draft.records], from_series=task.run.is_series)
        + methods.reconstruction(settings, from_series=task.run.is_series)
        + methods.scoring(settings)
    )
    first, second, third = Node(Denoise(draft=draft), "denoise"), Node(Fill(), "fill"), Node(Score(), "score")
    workflow.connect([(first, second, [("draft", "draft")]), (second, third, [("draft", "draft")])])
    return workflow


def run_workflow(draft: Draft, base_dir: Path) -> Draft:
    # Nipype prints several lines for each node to standard output.
    logging.getLogger("nipype").handlers.clear()
    logging.getLogger("nipype.workflow").setLevel(logging.WARNING)
    workflow = init_run_wf(draft, base_dir)
    # MultiProc waits for ever on a killed worker, so runs are spread over our own pool instead.
    last = next(node for node in workflow.run("Linear").nodes if node.name == "score")
    result = last.result.outputs.draft
    if isinstance(result, _Failure):
        raise InputError(result.message)
    return replace(result, records=tuple(replace(record, methods=workflow.visit_desc()) for record in result.records))


def _for_usable(step: Callable[[Draft, Record], Record], draft: Draft) -> Draft:
    records = (step(draft, record) if record.status == "usable" else record for record in draft.records)
    return replace(draft, records=tuple(records))
