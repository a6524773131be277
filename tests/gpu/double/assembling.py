"""Has the toolkit's assembler judge the PTX of each kernel that the double has been given."""

import concurrent.futures
import os
import shutil
import subprocess

ARCHITECTURES = ("sm_80", "sm_90")
PTXAS = shutil.which("ptxas") or shutil.which("ptxas", path="/usr/local/cuda/bin")


class Assembler:
    def __init__(self, folder):
        self._folder, self._seen = folder, set()

    def complaints(self):
        """About the kernels that are new since the last call, those of child processes too."""
        new = set(self._folder.glob("*.ll")) - self._seen
        self._seen |= new
        with concurrent.futures.ThreadPoolExecutor(min(4, os.cpu_count())) as pool:
            jobs = [pool.submit(_judge, path, x) for path in sorted(new) for x in ARCHITECTURES]
        return [job.result() for job in jobs if job.result()]


def _judge(path, architecture):
    from weftline.jit import backend, cache

    text, target = path.read_text(), path.with_suffix(f".{architecture}.ptx")
    # Under the product's own description, so what it has compiled is not compiled again.
    ptx = cache.fetch(
        f"{architecture} {text}", lambda: backend.ptx_listing(text, architecture).assembly.encode()
    )
    target.write_bytes(ptx)
    return complaint_about(target, architecture)


def complaint_about(path, architecture):
    """Empty if there is none. A warning counts."""
    options = ["--gpu-name", architecture, "--warning-as-error"]
    command = [PTXAS, *options, "--output-file", path.with_suffix(".cubin"), path]
    done = subprocess.run(command, capture_output=True, text=True)
    return f"ptxas refuses this for {architecture}:\n{done.stderr}" if done.returncode else ""
