"""The kernels of operators on a GPU. Their scalar bodies are those of the CPU's.

Each is host code that reads its task and its settings, around a `prange` that becomes the grid
(`jit/gpus.py`). No thread waits for another, so a long reduction takes several passes.
"""
