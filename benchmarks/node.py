"""How fast the node receives beside DCMTK's storescp, and the time from scanner to destination.

It uses the tests' helpers: `PYTHONPATH=tests python -P benchmarks/node.py`. The quiet time is not
counted. With TCP_NODELAY=1, DCMTK waits for no delayed acknowledgement.
"""

import argparse
import shutil
import statistics
import time
from collections.abc import Callable
from pathlib import Path

from nodes import free_port, node, storescp, storescu, write_config
from pydicom import dcmread, uid
from support import wait_until

ROUNDS = 3
QUIET_S = 0.5


def as_new_series(ct: Path, folder: Path) -> Path:
    """The node contours a series only once."""
    folder.mkdir(exist_ok=True)
    series = uid.generate_uid(None)
    for path in ct.iterdir():
        dataset = dcmread(path)
        dataset.SeriesInstanceUID = series
        dataset.save_as(folder / path.name)
    return folder


def seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.monotonic()
    work(*arguments)
    return time.monotonic() - start


def send(port: int, folder: Path) -> None:
    storescu(shutil.which, port, folder).check_returncode()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ct", type=Path, help="a folder with the slices of one CT")
    parser.add_argument("library", type=Path)
    parser.add_argument("work", type=Path, help="a new folder")
    parser.add_argument("--recipe", default="default")
    given = parser.parse_args()
    work, (port, planning, peer) = given.work, (free_port() for _ in range(3))
    work.mkdir(parents=True)
    top, library = f"recipe = '{given.recipe}'", given.library.resolve()
    config = write_config(work, port, [planning], top, atlases=library, quiet=f"{QUIET_S} s")
    rows = []
    with (
        storescp(shutil.which, planning, work / "planning"),
        storescp(shutil.which, peer, work / "peer"),
        node(config, port) as process,
    ):
        for done in range(ROUNDS + 1):
            folder = as_new_series(given.ct, work / "ct")
            peer_s, node_s = seconds(send, peer, folder), seconds(send, port, folder)
            rest_s = seconds(wait_until, lambda n=done: len([*work.glob("planning/*")]) > n, 3600)
            rows.append((peer_s, node_s, node_s + rest_s - QUIET_S))
        family = [process, *process.children(recursive=True)]
        memory_gib = sum(each.memory_info().rss for each in family) / 2**30
    # The first round warms the node.
    peer_s, node_s, whole_s = map(statistics.median, zip(*rows[1:], strict=True))
    count = len([*given.ct.iterdir()])
    print(f"storescp receives {count} images in {peer_s:.2f} s, and the node in {node_s:.2f} s")
    print(f"Scanner to destination: {whole_s:.1f} s. Memory: {memory_gib:.2f} GiB")


if __name__ == "__main__":
    main()
