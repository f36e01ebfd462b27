"""Both levels from end to end, through the real commands and worker processes."""

import json
import re
import subprocess
from pathlib import Path

from tests.studies import contents, table

SOURCE = "sub-01_task-rest_space-MNI152NLin2009cAsym"
NAMES = {"source": SOURCE, "run": f"{SOURCE}_atlas-Demo", "group": "task-rest_atlas-Demo"}
# Each file, with the keys that its sidecar must have; null where it has no sidecar.
MANIFEST = {
    name.format(**NAMES): keys
    for name, keys in json.loads(Path(__file__).with_name("manifest.json").read_text()).items()
}


def test_the_demo_finds_what_it_planted(demo):
    assert str(demo.output / "group.html") in demo.printed
    planted = set(re.search(r"share a signal: (.*)\.", demo.printed)[1].split(", "))
    contrasts = table(demo.output / "group", "*contrast_scores.tsv")
    assert set(contrasts.nlargest(4, "effect")["region"]) == planted
    assert set(contrasts.query("p_fwe < 0.05")["region"]) == planted
    hyperedges = table(demo.output / "group", "*hyperedges_scores.tsv").query("participant_id > 'sub-26'")
    best = hyperedges.loc[hyperedges.groupby("participant_id")["score"].idxmax()]
    assert len(best) == 10 and all(len(planted & set(names.split(","))) >= 3 for names in best["regions"])
    assert (best["p"] < 0.05).mean() >= 0.5 and (hyperedges.drop(best.index)["p"] >= 0.05).all()
    z = table(demo.output / "group", "*participants_scores.tsv").groupby("group")["z"]
    assert z.median()["patient"] > 1.5 and abs(z.mean()["control"]) < 0.3


def test_names_and_sidecars_match_the_manifest(demo):
    sidecars = {name.replace(".tsv", ".json"): keys for name, keys in MANIFEST.items() if keys is not None}
    written = {name for name in contents(demo.output) if not re.match(r"sub-(?!01)", name)}
    assert written == {*MANIFEST, *sidecars}
    (link,) = json.loads((demo.output / "dataset_description.json").read_text())["DatasetLinks"]
    roots = {"": demo.output, link: demo.input}
    for name, keys in sidecars.items():
        sidecar = json.loads((demo.output / name).read_text())
        assert {"Description", "Software", "FormatVersion", *keys} <= sidecar.keys(), name
        sources = [uri.split(":", 2) for uri in sidecar["Sources"]]
        assert sources and all((roots[link] / path).is_file() for _, link, path in sources), name


def test_the_bids_validator_passes(demo):
    done = subprocess.run(["bids-validator-deno", demo.output, "--format", "json"], capture_output=True, text=True)
    errors = [issue for issue in json.loads(done.stdout)["issues"]["issues"] if issue["severity"] == "error"]
    assert not errors and done.returncode == 0


def test_the_same_seed_gives_the_same_files_in_another_process(app, demo, tmp_path):
    app(demo.input, tmp_path, "participant", "--atlases", demo.atlas, "--participant-label", "07", reports=True)
    assert contents(tmp_path, "sub-07*") == contents(demo.output, "sub-07*")


def test_the_methods_text_follows_the_options(app, demo, tmp_path):
    options = "--participant-label 01 --denoise-strategy 36P --fd-threshold 0.6 --reconstruction spline --target-tr 2"
    app(demo.input, tmp_path, "participant", "--atlases", demo.atlas, *options.split())
    default, chosen = ((output / "logs" / "CITATION.md").read_text() for output in (demo.output, tmp_path))
    for phrase in ("Satterthwaite TD", "over 0.6 mm", "filled by cubic splines", "resampled to 2 s"):
        assert phrase in chosen and phrase not in default
    assert "Han K" in default and "Han K" not in chosen
