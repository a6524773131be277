"""Find the edges in a folder of compressed frames: read, decode, kernel, write, in bounded memory.

    python -m weftline.tools.examples.pipeline

The loop is written as if it handled one file at a time. The engine overlaps the stages of different
files, and holds the loop back when the frames in flight reach a budget.
"""

import gzip
import tempfile
import tracemalloc
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from weftline import engine, jit

SHAPE = (512, 512)  # Of every frame, with a byte for each pixel.
MIB = 2**20
DISK = engine.Device("disk", workers=2)  # Threads that may block, and hold up no compute.


def decode(packed: bytes, frame: np.ndarray) -> None:
    frame[:] = np.frombuffer(gzip.decompress(packed), np.uint8).reshape(SHAPE)


@jit.kernel
def find_edges(frame: np.ndarray, edges: np.ndarray) -> None:
    for y in jit.prange(1, frame.shape[0] - 1):
        for x in range(1, frame.shape[1] - 1):
            across = int(frame[y, x + 1]) - int(frame[y, x - 1])
            down = int(frame[y + 1, x]) - int(frame[y - 1, x])
            edges[y, x] = min(abs(across) + abs(down), 255)


def process(sources: Iterable[Path], folder: Path, budget: int) -> None:
    """Save each file's edges in `folder`. Files that fail are raised together, at the end."""
    with engine.Engine(max_pending_bytes=budget) as pipeline:
        for source in sources:
            frame, edges = np.empty(SHAPE, np.uint8), np.zeros(SHAPE, np.uint8)
            target = folder / f"{source.stem}.npy"
            with engine.hooks.name_scope(source.name):
                packed = pipeline.submit(source.read_bytes, device=DISK)
                pipeline.push(decode, args=(packed, frame))
                pipeline.push(find_edges, args=(frame, edges))
                # The last stage declares the memory, which is then counted until the file is done.
                held = source.stat().st_size + frame.nbytes + edges.nbytes
                pipeline.push(np.save, args=(target, edges), device=DISK, nbytes=held)


def make_frames(folder: Path, count: int) -> list[Path]:
    """Of a bright square that moves along the diagonal."""
    paths = [folder / f"frame{number:03}.gz" for number in range(count)]
    for number, path in enumerate(paths):
        frame = np.zeros(SHAPE, np.uint8)
        frame[number : number + 100, number : number + 100] = 200
        path.write_bytes(gzip.compress(frame.tobytes(), compresslevel=1))
    return paths


def main() -> None:
    count, budget = 200, 4 * MIB
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sources = make_frames(folder, count)
        process(sources[:1], folder, budget)  # So that compiling the kernel is not measured.
        tracemalloc.start()
        process(sources, folder, budget)
        _, peak = tracemalloc.get_traced_memory()
        written = sum(path.stat().st_size for path in folder.glob("*.npy"))
    print(f"{count} frames, {written / MIB:.0f} MiB written")
    print(f"peak memory {peak / MIB:.1f} MiB, for a budget of {budget / MIB:.0f} MiB")


if __name__ == "__main__":
    main()
