"""The memory profile: every block by scope and owner, and who held what at the peak."""

from pathlib import Path

import numpy as np
import pytest

from tests.children import run_script
from tests.engine.harness import Gate
from tests.profiler.reports import read_rows, sizes_in, trace_of
from weftline import engine, ops, profiler
from weftline.engine import cpu
from weftline.engine.hooks import Allocation
from weftline.ops import sym

MIB = 2**20


def test_mxnets_example():
    with profiler.profile() as p:
        with profiler.scope("tensordot"):
            product = sym.dot(sym.var("A"), sym.var("B"), name="dot")
        executor = product.simple_bind(cpu(), A=(1024, 2048), B=(2048, 4096))
        with profiler.scope("init"):
            for array in executor.arg_dict.values():
                ops.random.uniform(-1, 1, array.shape).copyto(array)
        executor.forward()
        executor.backward()
    rows = sizes_in(p)
    expected = {
        "tensordot:in_arg:A": [8 * MIB],
        "tensordot:in_arg:B": [32 * MIB],
        "tensordot:dot": [16 * MIB],
        "tensordot:dot_head_grad": [16 * MIB],
        "tensordot:dot_backward": [8 * MIB, 32 * MIB],
        "init:uniform": [8 * MIB, 32 * MIB],
    }
    assert {x: sorted(size for name, size in rows if name == x) for x in expected} == expected
    names = [name for name, _ in rows]
    assert names == sorted(names)
    assert all(name.rpartition(":")[2] for name in names)


def test_a_symbol_keeps_its_name_and_scope_in_a_recording_that_begins_after_binding():
    with profiler.scope("net"):
        x = sym.var("x")
        total = x + x
    executor = total.bind(cpu(), {"x": ops.ones(4)})
    for _ in range(2):
        with profiler.profile() as p, profiler.scope("elsewhere"):
            executor.forward()
        assert sizes_in(p) == [(f"net:{total.name}", 16), ("net:in_arg:x", 16)]


def test_the_csv_quotes_every_field():
    with profiler.profile() as p:
        Allocation(5, cpu(2), 'a "b", c')
    p.save_memory("memory.csv")
    assert Path("memory.csv").read_text() == (
        '"Attribute Name","Requested Size","Device","Actual Size","Reuse?"\n'
        '"<unk>:a ""b"", c","5","2","5","0"\n'
    )


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@a", "\t=1", " =1"])
def test_no_name_is_a_formula(name):
    with profiler.profile() as p, profiler.scope(name):
        Allocation(1, name="a")
    assert sizes_in(p) == [(f"'{name}:a", 1)]


def test_scopes_nest_unless_told_not_to():
    with profiler.profile() as p:
        with profiler.scope("a"), profiler.scope("b:"):
            with profiler.scope("c", append_mode=False):
                ops.ones(1)
            ops.ones(2)
        ops.ones(3)
    assert sizes_in(p) == [("<unk>:ones", 12), ("a:b:ones", 8), ("c:ones", 4)]


def test_memory_that_the_pool_had_spare_is_marked_as_reused():
    source = np.zeros(1001, np.float32)
    ops.empty_pool(cpu(5))
    with profiler.profile() as p:
        for _ in range(2):
            ops.array(source, device=cpu(5))
    p.save_memory("memory.csv")
    assert read_rows("memory.csv") == [("<unk>:array", 4004, 5, 4096, reused) for reused in (0, 1)]


def test_the_peak_of_each_device_names_its_holders():
    with profiler.profile() as p:
        Allocation(70, name="gone").release()
        held = [Allocation(size, name=name) for size, name in [(10, "a"), (50, "b"), (20, "a")]]
        held[1].release()
        Allocation(1, name="late")
        Allocation(7, cpu(1), "apart")
    peaks = p.peak_memory()
    assert peaks == {cpu(0): (80, {"<unk>:b": 50, "<unk>:a": 30}), cpu(1): (7, {"<unk>:apart": 7})}
    curve = [x["args"]["bytes"] for x in trace_of(p).of("C") if x["name"] == "Memory: cpu/0"]
    assert curve == [70, 0, 10, 60, 80, 30, 31]
    assert "Peak memory of cpu(1)" in p.table()


def test_a_result_that_takes_its_memory_after_the_block_is_counted():
    x = ops.ones(1024)
    gate = Gate(engine, writes=[x])
    with profiler.profile() as p:
        x + x
    gate.open()
    assert sizes_in(p) == [("<unk>:add", 4096)]


def test_what_becomes_of_a_block_afterwards_changes_no_report():
    with profiler.profile() as p:
        x = ops.array([1.0])
    with profiler.profile():
        sym.sqrt(sym.var("x")).bind(cpu(), {"x": x})
    assert sizes_in(p) == [("<unk>:array", 4)]
    with profiler.profile() as p:
        block = Allocation(1)
    block.release()
    assert [each["args"]["bytes"] for each in trace_of(p).of("C")] == [1]


def test_blocks_that_find_no_room_write_nothing_more():
    # The journal is the whole process's, and would also get the frees of earlier tests' blocks.
    child = run_script("""
        from weftline import ops
        from weftline.engine.hooks import Allocation, journal

        x = ops.ones(1)
        ops.add(x, x).wait_to_read()
        journal.turn_on(room=0)
        ops.add(x, x)
        Allocation(1).release()
        ops.waitall()
        journal.turn_off()
        print(journal.read())
    """)
    assert child.stdout == "([], 4)\n"  # Two blocks, a push and a wait.
