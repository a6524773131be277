"""The examples run, do what docs/examples.md says, and need no private name."""

import ast
import importlib.util
import re
from pathlib import Path

import numpy as np
import pytest

from tests.children import run_script
from tests.engine.harness import Blocker, Gate, eventually
from tests.ops.ranks import ROOT, needs_mpi, run_ranks
from weftline import engine
from weftline.tools.examples import digits, pipeline, tensors

MANUAL = (ROOT / "docs" / "examples.md").read_text()
PUBLIC_MODULES = {"weftline", "weftline.ops"}


@pytest.mark.parametrize("example", [digits, pipeline, tensors], ids=lambda x: x.__name__)
def test_an_example_uses_only_public_names(example):
    for node in ast.walk(ast.parse(Path(example.__file__).read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("weftline"):
            assert node.module in PUBLIC_MODULES
        elif isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr):
            assert ast.unparse(node.value) == "self"


@needs_mpi
@pytest.mark.skipif(not importlib.util.find_spec("sklearn"), reason="needs scikit-learn")
@pytest.mark.thorough
def test_the_digits_are_learnt_alike_with_and_without_mpiexec():
    outputs = [run_ranks(count, "-m", digits.__name__).stdout for count in (None, 2)]
    alone, together = ([*map(float, re.findall(r"([\d.]+)%", each))] for each in outputs)
    assert min(alone[-1], together[-1]) >= 95
    assert together == pytest.approx(alone, abs=0.6)  # Sums in another order may move an image.


def test_a_batch_is_loaded_while_the_program_goes_on():
    dataset = digits.Dataset(np.full((3, digits.PIXELS), 8), [4, 5, 6])
    busy_loader = Blocker(engine, device=digits.LOADER)
    images, labels = dataset.load([2, 0], engine.cpu(1))
    assert not engine.vars_of(images)[0].ready
    busy_loader.open()
    assert (images.asnumpy() == 0.5).all()
    assert labels.asnumpy().argmax(axis=1).tolist() == [6, 4]


def test_the_tensor_framework_prints_what_the_manual_says_and_never_loads_ops():
    child = run_script(f"""
        import runpy, sys

        runpy.run_module({tensors.__name__!r}, run_name="__main__")
        assert "weftline.ops" not in sys.modules
    """)
    assert f"```text\n{child.stdout}```" in MANUAL
    assert child.stderr == ""


def test_a_dropped_tensors_buffer_stays_until_its_readers_have_ended():
    a = tensors.Tensor.of([1, 2])
    engine.wait(a)
    gate, handle = Gate(engine, writes=[a]), a.handle
    total = a + a
    del a
    assert handle in tensors.Driver.memory
    gate.open()
    assert total.numpy().tolist() == [2, 4]
    assert eventually(lambda: handle not in tensors.Driver.memory)


def test_the_pipeline_stays_near_its_budget():
    output = run_ranks(None, "-m", pipeline.__name__).stdout
    count, written, peak, budget = map(float, re.findall(r"[\d.]+", output))
    assert (count, written) == (200, 50)
    assert peak < 2 * budget


def test_a_corrupt_file_is_named_and_the_others_are_written(tmp_path):
    sources = pipeline.make_frames(tmp_path, 4)
    sources[1].write_bytes(b"not gzip")
    with pytest.raises(engine.OperatorError) as caught:
        pipeline.process(sources, tmp_path, pipeline.MIB)
    assert (caught.value.name, caught.value.others) == ("frame001.gz/decode", [])
    assert sorted(each.stem[-1] for each in tmp_path.glob("*.npy")) == ["0", "2", "3"]

    frame, expected = np.zeros(pipeline.SHAPE, int), np.zeros(pipeline.SHAPE, int)
    frame[3:103, 3:103] = 200
    across, down = frame[1:-1, 2:] - frame[1:-1, :-2], frame[2:, 1:-1] - frame[:-2, 1:-1]
    expected[1:-1, 1:-1] = np.minimum(abs(across) + abs(down), 255)
    assert (np.load(tmp_path / "frame003.npy") == expected).all()
