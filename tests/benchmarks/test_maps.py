"""The benchmark of the voxel maps runs to its end at a tiny size, and its rival makes the same maps."""

import re
import sys

from benchmarks.speed import timing


def test_the_rival_makes_the_same_maps(benchmark, app, atlas, tmp_path, monkeypatch):
    def in_this_process(title, command, checkout=None):
        name, *arguments = map(str, command)
        if name == sys.executable:
            monkeypatch.setattr(sys, "argv", arguments[1:])
            exec(arguments[1], {})
        else:
            app(*arguments, "--reconstruction", "linear")
        return 1

    monkeypatch.setattr(timing, "measure", in_this_process)
    printed = benchmark("speed.maps", tmp_path, atlas, "--tiny", "--cases", "long", "image")
    agreement = dict(re.findall(r"(\w+): r = ([\d.]+)", printed))
    assert list(agreement) == ["alff", "falff", "reho", "seed"] and min(map(float, agreement.values())) > 0.98
    assert list(tmp_path.glob("long-out/sub-01/func/*reho_boldmap.nii.gz"))
