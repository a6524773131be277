"""Puts the arrays of `tests/ops` on a card."""

import functools

import numpy as np

from tests.ops import operands
from weftline import ops

CREATORS = ("array", "empty", "zeros", "ones", "full", "eye", "arange", "linspace")


def move_to(card, monkeypatch):
    for name in CREATORS:
        monkeypatch.setattr(ops, name, _making_on(card, getattr(ops, name)))
    # A form that only the host's memory can have still tests the copy to the card.
    forms = {name: _copied_to(card, make) for name, make in operands.ARRAY_FORMS.items()}
    forms |= {
        "own": ops.array,
        "transposed": lambda values: ops.array(values.T).T,
        "reversed": _part_of_larger(int, slice(None, None, -1)),
        "sliced": _part_of_larger(lambda n: 2 * n + 1, slice(1, None, 2)),
        "padded": _part_of_larger(lambda n: n + 3, slice(1, -2)),
        "rolled": _rolled,
        "broadcast": operands.FORMS["broadcast"],
    }
    for table in (operands.FORMS, operands.ARRAY_FORMS, operands.WRITABLE_FORMS):
        for name in table.keys() & forms.keys():
            monkeypatch.setitem(table, name, forms[name])


def _making_on(card, create):
    @functools.wraps(create)
    def make(*args, **keywords):
        return create(*args, **({} if "out" in keywords else {"device": card}) | keywords)

    return make


def _copied_to(card, make):
    return lambda values: make(values).to(card)


def _part_of_larger(length_for, part):
    def make(values):
        whole = ops.array(np.ones([*map(length_for, values.shape)], values.dtype))
        whole[(..., *[part] * values.ndim)] = ops.array(values)
        return whole[(..., *[part] * values.ndim)]

    return make


def _rolled(values):
    axes = np.roll(np.arange(values.ndim), 1)
    return ops.array(values.transpose(axes)).transpose(np.argsort(axes).tolist())
