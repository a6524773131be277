"""A Python object that carries a struct shows its fields, and may be a kernel's argument."""

from __future__ import annotations

import pytest

from weftline import jit
from weftline.engine import Engine, OperatorError
from weftline.jit import arguments, memory
from weftline.jit.cpython import PyObject
from weftline.jit.lowlevel import Struct, checked_index, f64, i64


class Account(Struct):
    owner: PyObject
    balance: i64
    rate: f64


def test_a_carrier_shows_the_named_fields_and_only_for_reading():
    account, owner = memory.carrier(Account, shows=("owner", "balance"))(), object()
    assert account._balance == 0 and not hasattr(account, "_owner")
    fields = memory.payload(Account, account)
    fields.owner, fields.balance = id(owner), -(2**40)
    assert (account._owner, account._balance) == (owner, -(2**40))
    assert not hasattr(account, "_rate")
    with pytest.raises(AttributeError):
        account._balance = 1
    with pytest.raises(AttributeError):
        del account._owner


@jit.kernel
def deposit(amount, account):
    account.balance += amount
    return checked_index(account.balance, 100, 0)


@pytest.fixture(scope="module")
def account_type():
    made = memory.carrier(Account, shows=("balance",))
    arguments.pass_as_struct(made, Account)
    return made


def test_a_registered_carrier_reaches_a_kernel_as_its_struct(account_type):
    first, second = account_type(), account_type()
    assert [deposit(1, first), deposit(2, second), deposit(amount=3, account=first)] == [1, 2, 4]
    assert deposit.bind(5, second)() == second._balance == 7


def test_a_pushed_carrier_lives_until_its_operator_ends(account_type):
    with Engine(workers=1) as engine:
        assert engine.submit(deposit, args=(3, account_type()), infer=False).result() == 3
        engine.push(deposit, args=(100, account_type()), infer=False)
        with pytest.raises(OperatorError, match="index 100"):
            engine.waitall()


def test_each_registered_class_has_its_own_variant(account_type):
    class Other(Struct):
        balance: i64

    other_type = memory.carrier(Other, shows=("balance",))
    arguments.pass_as_struct(other_type, Other)
    account, other = account_type(), other_type()
    for amount in (1, 2):
        deposit(amount, account)
        deposit(10 * amount, other)
    assert (account._balance, other._balance) == (3, 30)


def test_a_subclass_or_an_unregistered_carrier_is_refused(account_type):
    for kind in (type("Derived", (account_type,), {}), memory.carrier(Account)):
        with pytest.raises(TypeError, match="account"):
            deposit(1, kind())
