"""`video.transcode` of a one-minute clip, beside bare ffmpeg with the same settings. The target is +10%.

    python bench/video.py [--quick]

Jobmesh's time also has the copy from the file store's disk, the probe, the poster and the synced writes.
"""

import argparse
import os
import statistics
import subprocess
import time
from pathlib import Path
from shutil import copyfile, copyfileobj
from tempfile import TemporaryDirectory

from jobmesh.files.folder import Folder
from jobmesh_media.video.transcoding import transcode

TARGET = 0.10
BARE = (
    "-vf scale=-2:720 -c:v libx264 -preset veryfast -crf 23 -profile:v high -pix_fmt yuv420p "
    "-c:a aac -b:a 128k -movflags +faststart"
)


def ffmpeg(*arguments):
    subprocess.run(["ffmpeg", "-v", "error", "-y", *arguments], check=True)


def make_clip(path, seconds):
    sources = f"testsrc2=s=1920x1080:r=30:d={seconds}[out0];sine=r=48000:d={seconds}[out1]"
    ffmpeg("-f", "lavfi", "-i", sources, "-ac", "2", "-c:v", "libx264", "-preset", "superfast", path)
    return path


def with_jobmesh(clip):
    folder = clip.parent
    video = transcode(copyfile(clip, folder / "fetched.mp4"), folder, 720, lambda percent: None)
    for output in (video.mp4, video.poster):
        with (
            output.open("rb") as made,
            Folder(folder, marked=False).writer(f"stored/{output.name}", "0", "") as target,
        ):
            copyfileobj(made, target)


def with_bare_ffmpeg(clip):
    ffmpeg("-i", clip, *BARE.split(), clip.with_name("bare.mp4"))


def clocks():
    return time.perf_counter(), sum(os.times()[:4])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="5 seconds once, instead of 60 seconds thrice")
    parser.add_argument("--rounds", type=int)
    options = parser.parse_args()
    seconds, rounds = (5, 1) if options.quick else (60, 3)
    timings = {with_jobmesh: [], with_bare_ffmpeg: []}
    with TemporaryDirectory() as folder:
        clip = make_clip(Path(folder) / "clip.mp4", seconds)
        for _ in range(options.rounds or rounds):
            for method, taken in timings.items():
                before = clocks()
                method(clip)
                taken.append([end - start for start, end in zip(before, clocks(), strict=True)])

    print(f"{seconds} s of 1080p at 30 frames a second, to 720p")
    ours, theirs = (
        [statistics.median(column) for column in zip(*taken, strict=True)] for taken in timings.values()
    )
    for name, (wall, cpu) in [("Jobmesh", ours), ("ffmpeg", theirs)]:
        print(f"{name:8} {wall:6.1f} s   {cpu:6.1f} s of CPU   (medians)")
    print(
        f"time: {ours[0] / theirs[0] - 1:+.1%}, {ours[1] / theirs[1] - 1:+.1%} by CPU; target {TARGET:+.0%}"
    )
    return int(ours[0] / theirs[0] > 1 + TARGET and not options.quick)


if __name__ == "__main__":
    raise SystemExit(main())
