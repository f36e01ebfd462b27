"""Store nilearn's glass brain as plain lines. Getting them from nilearn takes each worker over a second."""

import json
from pathlib import Path

from matplotlib.figure import Figure
from nilearn.plotting.displays import GlassBrainAxes

PATH = Path(__file__).parents[1] / "bids_brainode" / "data" / "glass_brain.json"


def outline(direction):
    """Points in MNI mm, seen along x or z. A point of nulls parts the strokes."""
    ax = GlassBrainAxes(Figure().add_subplot(), direction, None).ax
    paths = ((patch.get_transform() - ax.transData).transform_path(patch.get_path()) for patch in ax.patches)
    strokes = (stroke for path in paths for stroke in path.to_polygons(closed_only=False))
    return [point for stroke in strokes for point in (*stroke.round(1).tolist(), [None, None])]


if __name__ == "__main__":
    PATH.write_text(json.dumps({direction: outline(direction) for direction in "xz"}, separators=(",", ":")) + "\n")
