"""Converts a LeRobot dataset of two 640 x 480 cameras at 30 Hz, with a kill on the way, and prints time and memory.

Every episode is a minute of the same drifting texture, so that the source is quick to make.

python -m tools.bench_video MINUTES
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from data_prep.lerobot_export import write_video
from dpdt.data.frames import Frames
from dpdt.data.reading import Store
from dpdt.files import read_json, write_json
from tests.data.samples import make_episodes, save_lerobot

RATE, STEPS, SIZE, CAMERAS = 30, 1800, (480, 640), ("observation.images.top", "observation.images.wrist")


def make_dataset(folder: Path, minutes: int) -> None:
    save_lerobot(folder, make_episodes([STEPS] * minutes), version=2)
    info = read_json(folder / "meta/info.json") | {"fps": RATE}
    info["features"] |= {key: {"dtype": "video", "shape": [*SIZE, 3]} for key in CAMERAS}
    write_json(folder / "meta/info.json", info)
    texture = np.random.default_rng(0).integers(256, size=(15, 20, 3), dtype=np.uint8).repeat(32, 0).repeat(32, 1)
    frames = Frames(lambda rows: (np.roll(texture, row, 1) for row in rows), range(STEPS))
    write_video(frames, minute := folder.parent / "minute.mp4", RATE, SIZE)
    for key in CAMERAS:
        (videos := folder / "videos/chunk-000" / key).mkdir(parents=True)
        for number in range(minutes):
            # An ignored MP4 box makes each file different, since conversion decodes identical videos only once.
            label = f"{key}{number}".encode()
            box = (8 + len(label)).to_bytes(4) + b"free" + label
            (videos / f"episode_{number:06}.mp4").write_bytes(minute.read_bytes() + box)


def main(minutes: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        make_dataset(source := Path(scratch) / "dataset", minutes)
        command, began = ["dpdt", "convert", source, store := Path(scratch) / "store"], time.monotonic()
        with subprocess.Popen(command) as first:
            while first.poll() is None and len(list(store.parent.glob(".store.frames/*/*"))) < minutes:
                time.sleep(1)
            first.kill()
        killed = time.monotonic()
        subprocess.run(command, check=True)
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        steps = sum(len(Store(store).load(task).actions) for task in Store(store).tasks)
        print(f"{steps:,} steps: killed after {killed - began:.0f} s, done {time.monotonic() - killed:.0f} s later")
        print(f"CPU time {used.ru_utime + used.ru_stime:.0f} s, peak memory {used.ru_maxrss / 1000:.0f} MB")


if __name__ == "__main__":
    main(int(sys.argv[1]))
