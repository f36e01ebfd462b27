"""What the HyperBrain benchmarks share: the paper preset trained on a cohort."""

import argparse
from pathlib import Path

import numpy as np
import torch

from benchmarks.cohort import Cohort
from bids_brainode.hyperbrain.design import PRESETS
from bids_brainode.hyperbrain.features import against_controls
from bids_brainode.hyperbrain.hypergraph import Hypergraph, build_hypergraph, search_windows
from bids_brainode.hyperbrain.model import HyperBrain, load_model
from bids_brainode.hyperbrain.recording import pool_runs
from bids_brainode.hyperbrain.training import train
from bids_brainode.learning.loop import Schedule
from bids_brainode.timeseries import TimeSeries

CPU = torch.device("cpu")


def experiment_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cohort", type=Path)
    parser.add_argument("work", type=Path, help="keeps this cohort's trained models, for both experiments")
    parser.add_argument("--already-filtered", action="store_true", help="the series are band-passed")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=8)
    return parser


def paper_model(cohort: Cohort, args: argparse.Namespace, seed: int) -> HyperBrain:
    """Train on the training controls, or resume. A sixth of them validate, so both other splits stay unseen."""
    names = np.random.default_rng(seed).permutation(cohort.names(split="train", group="control"))
    scans = [cohort.scan(name, already_filtered=args.already_filtered) for name in names]
    cut, destination = len(scans) // 6, args.work / f"seed-{seed}" / "hyperbrain.safetensors"
    schedule = Schedule(args.epochs, seed=seed)
    train(scans[cut:], scans[:cut], destination, preset="paper", start_from=None, schedule=schedule, device=CPU)
    return load_model(destination, CPU)


def paper_hypergraph(scan: TimeSeries) -> Hypergraph:
    """The paper's hypergraph over the covered regions."""
    recording, design = pool_runs(scan.participant, [scan], 0), PRESETS["paper"]
    return against_controls(build_hypergraph(recording, *search_windows(recording, design), design), None)
