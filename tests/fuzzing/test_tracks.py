"""MOTChallenge's files, and any lines and zones, are tracked or refused."""

import pytest

from ppdet_lite.config import Config
from ppdet_lite.jobs.tracking import TrackOptions, Tracks, track
from ppdet_lite.runtime import Predictor
from ppdet_lite.tracking.sequences import find_sequences
from tests.fuzzing.mutation import fuzz, fuzz_files, mutate_tree
from tests.runtime.patches import picture, square, write_export

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

SHAPES = {
    "lines": {"door": [20, 0, 20, 64]},
    "zones": [[(0, 0), (30, 0), (30, 64)], [5, 5, 40, 40]],
    "anchor": "bottom",
}


@pytest.mark.slow
@pytest.mark.needs("trackeval")
@pytest.mark.parametrize("tracker", ["bytetrack", "ocsort"])
def test_the_files_of_a_sequence(tmp_path, tracker):
    frames = (1, 2, 3, 4, 7)
    texts = {
        "det/det.txt": "".join(f"{n},-1,{5 * n},10,20.5,30,0.9,1,-1,-1\n" for n in frames),
        "gt/gt.txt": "".join(f"{n},1,{5 * n},10,20,30,1,1,0.5\n" for n in frames),
        "seqinfo.ini": "[Sequence]\nimDir=img1\nframeRate=25\n",
    }
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    options = TrackOptions(Config(), tracker, **SHAPES)

    def read():
        track(None, find_sequences(tmp_path, None, with_model=False), tmp_path / "out", options)

    fuzz_files(read, [tmp_path / name for name in texts], inputs=10)


def test_lines_and_zones(tmp_path):
    predictor = Predictor.from_export(write_export(tmp_path / "model"))
    frames = [picture(square(0)), picture(square(0))]

    def read(shapes):
        if isinstance(shapes, dict) and shapes.keys() <= SHAPES.keys():
            for result in Tracks(predictor, frames, None, TrackOptions(Config(), **shapes)):
                result.draw()

    fuzz(read, [SHAPES], [mutate_tree])
