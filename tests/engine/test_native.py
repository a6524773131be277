"""`Native`: addresses, payloads and the deleter."""

import ctypes

import pytest

from tests.engine.harness import TIMEOUT, Gate, at_every_size, fail, raised_by
from tests.engine.machine_code import ADD_ONE, RETURN_PAYLOAD
from weftline.engine import Native, Var

FUNCTION = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)
DELETER = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@pytest.mark.parametrize("as_address", [int, FUNCTION, ctypes.c_void_p])
@pytest.mark.parametrize("as_payload", [ctypes.addressof, ctypes.pointer])
def test_addresses_are_integers_or_ctypes_pointers(engine, as_address, as_payload):
    cell, v = ctypes.c_int64(), Var()
    native = Native(as_address(ADD_ONE), as_payload(cell))
    for _ in range(3):
        engine.push(native, writes=[v])
    engine.wait(v, timeout=TIMEOUT)
    assert cell.value == 3


def test_the_default_payload_is_null(engine):
    payloads = []
    engine.push(Native(FUNCTION(lambda payload: payloads.append(payload) or 0)))
    engine.waitall(TIMEOUT)
    assert payloads == [None]


@at_every_size
@pytest.mark.parametrize("outcome", ["ran", "failed", "skipped"])
def test_the_deleter_runs_once_after_the_last_operator(engine, outcome):
    v, deleted, status = Var(), [], int(outcome == "failed")
    native = Native(RETURN_PAYLOAD, status, deleter=DELETER(deleted.append))
    gate = Gate(engine, writes=[v])
    for _ in range(5):
        engine.push(native, reads=[v])
    del native
    assert deleted == []
    gate.open(ValueError() if outcome == "skipped" else None)
    assert bool(raised_by(engine.waitall)) == (outcome != "ran")
    assert deleted == [status or None]


def test_the_deleter_waits_for_the_last_reference(engine):
    deleted = []
    native = Native(RETURN_PAYLOAD, deleter=deleted.append)
    engine.push(native)
    engine.waitall(TIMEOUT)
    assert deleted == []
    del native
    assert deleted == [0]


def test_a_deleter_may_be_an_integer_address():
    deleted = []
    deleter = DELETER(deleted.append)
    Native(RETURN_PAYLOAD, 77, deleter=ctypes.cast(deleter, ctypes.c_void_p).value)
    assert deleted == [77]


@pytest.mark.parametrize(
    ("expected", "arguments"),
    [
        (ValueError, {"address": 0}),
        (ValueError, {"address": FUNCTION()}),
        (ValueError, {"address": -1}),
        (ValueError, {"payload": 2**64}),
        (ValueError, {"deleter": 0}),
        (TypeError, {"address": fail}),
        (TypeError, {"address": "puts"}),
        (TypeError, {"address": True}),
        (TypeError, {"payload": 1.5}),
        (TypeError, {"deleter": "free"}),
    ],
)
def test_a_bad_address_is_refused_and_no_deleter_runs(expected, arguments):
    deleted = []
    with pytest.raises(expected, match=next(iter(arguments))):
        Native(**{"address": RETURN_PAYLOAD, "deleter": deleted.append} | arguments)
    assert deleted == []


def test_numba_cfuncs_serve_as_function_and_deleter(engine):
    numba = pytest.importorskip("numba")

    @numba.cfunc("int32(voidptr)")
    def add_one(payload):
        numba.carray(payload, 1, numba.int64)[0] += 1
        return 0

    @numba.cfunc("void(voidptr)")
    def negate(payload):
        numba.carray(payload, 1, numba.int64)[0] *= -1

    cell, var = (ctypes.c_int64 * 1)(), Var()
    engine.push(Native(add_one.address, cell), writes=[var])
    engine.push(Native(add_one, cell, deleter=negate), writes=[var])
    engine.waitall(TIMEOUT)
    assert cell[0] == -2
