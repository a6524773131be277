"""The bulk scenario: native operators as fast as Python can push them, every result checked.

A few hundred operators are bound once, and NumPy draws the order in which to push them again and
again. The serial model is compiled, so it costs little beside the pushes. A `waitall` ends each
stretch, and so reports all its failures: within a stretch, poison is one bit for each variable.
"""

import random
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weftline import jit
from weftline.engine import Engine, Native, OperatorError, Var
from weftline.tools.stress import driver, watchdog, workload
from weftline.tools.stress.history import FACTOR, MODULUS, Counts, Violation, expect
from weftline.tools.stress.language import MOST_VARIABLES, Program, Push, WaitAll
from weftline.tools.stress.operators import device_of

Integers = NDArray[np.int64]

_SOUND, _FAILING = 480, 32  # How many operators there are of each sort. The failing ones are last.
_STRETCHES = (300, 5_000, 40_000)
_READ, _WRITE = 1, 2
_VALUE, _VERSION, _IS_IMMUNE, _IS_POISONED = range(4)  # Columns for a variable.
_ALWAYS, _RUNS, _DIGESTS = range(3)  # And for an operator.


@dataclass(frozen=True)
class Flood:
    seed: int
    length: int
    variables: int = 1
    workers: int = 1
    devices: int = 1
    max_pending: int | None = None


@jit.kernel
def _run_serially(
    order: Integers, uses: Integers, operators: Integers, variables: Integers, failed: Integers
) -> tuple[int, int]:
    """One stretch. Lists the operators that failed, and counts those and the skipped ones."""
    failures, skipped = 0, 0
    for variable in range(len(variables)):
        variables[variable, _IS_POISONED] = 0
    for step in range(len(order)):
        number = order[step]
        digest, is_poisoned = number + 1, False
        for at in range(MOST_VARIABLES):
            variable, mode = uses[number, at, 0], uses[number, at, 1]
            if mode != 0 and variables[variable, _IS_POISONED]:
                is_poisoned = True
            if mode & _READ:
                digest = (digest * FACTOR + variables[variable, _VALUE]) % MODULUS
        runs = operators[number, _ALWAYS] != 0 or not is_poisoned
        fails = runs and number >= _SOUND
        for at in range(MOST_VARIABLES):
            row = variables[uses[number, at, 0]]
            if uses[number, at, 1] & _WRITE:
                if runs:
                    row[_VALUE] = (row[_VALUE] * FACTOR + digest) % MODULUS
                    row[_VERSION] += not fails
                if (fails or is_poisoned) and not row[_IS_IMMUNE]:
                    row[_IS_POISONED] = 1
        if runs:
            operators[number, _RUNS] += 1
            operators[number, _DIGESTS] += digest
        else:
            skipped += 1
        if fails:
            failed[failures] = number
            failures += 1
    return failures, skipped


class SerialModel:
    def __init__(self, operators: list[Push], variables: int) -> None:
        self.operators = np.zeros((len(operators), 3), np.int64)
        self.operators[:, _ALWAYS] = [operator.always for operator in operators]
        self.variables = np.zeros((variables, 4), np.int64)
        self.variables[list(_immune(variables)), _IS_IMMUNE] = 1
        self.counts = Counts()
        self._uses = np.zeros((len(operators), MOST_VARIABLES, 2), np.int64)
        for each in operators:
            for at, variable in enumerate(sorted({*each.reads, *each.writes})):
                mode = _READ * (variable in each.reads) + _WRITE * (variable in each.writes)
                self._uses[each.number, at] = variable, mode

    def run(self, order: Integers) -> list[int]:
        """Gives the operators that fail."""
        failed = np.empty_like(order)
        failures, skipped = _run_serially(order, self._uses, self.operators, self.variables, failed)
        ended = (len(order) - failures - skipped, failures, skipped)
        self.counts = Counts(*(int(a + b) for a, b in zip(self.counts, ended, strict=True)))
        return [*map(int, failed[:failures])]


def generate(seed: int, workers: int | None, devices: int, length: int = 300_000) -> Flood:
    rng = random.Random(seed)
    return Flood(
        seed,
        length,
        variables=rng.choice([1, 4, 16, 64, 256]),
        workers=workers or rng.choice([1, 2, 2, 4]),
        devices=rng.choice([1, 1, rng.randint(1, devices)]),
        max_pending=rng.choice([1000, 65536, None]),
    )


def operators_of(flood: Flood) -> list[Push]:
    rng = random.Random(flood.seed)
    kinds = ["native", "bound kernel"] * 16 + ["parallel kernel"]
    has_priorities = rng.random() < 0.5

    def some() -> tuple[int, ...]:
        return tuple(rng.choices(range(flood.variables), k=rng.choice([0, 1, 1, 1, 1, 2, 3])))

    return [
        Push(
            number,
            rng.choice(kinds),
            reads=some(),
            writes=some(),
            fails=number >= _SOUND,
            always=rng.random() < 0.05,
            device=rng.randrange(flood.devices),
            priority=rng.randint(-2, 2) * has_priorities,
        )
        for number in range(_SOUND + _FAILING)
    ]


def stretches_of(flood: Flood) -> list[Integers]:
    """A shorter flood is a prefix of a longer one."""
    rng, stretches, left = np.random.default_rng(flood.seed), [], flood.length
    while left > 0:
        order = rng.integers(_SOUND, size=rng.choice(_STRETCHES))
        # Poison soon reaches everything, so failures come late, or most operators would not run.
        late = rng.integers(1, 200, size=rng.integers(4))
        order[-late] = rng.integers(_SOUND, _SOUND + _FAILING, size=len(late))
        stretches.append(order[:left])
        left -= len(order)
    return stretches


def as_program(flood: Flood, last: int = max(_STRETCHES)) -> Program:
    """The `last` pushes of each stretch in the general language, each as a separate operator."""
    operators, numbers = operators_of(flood), iter(range(flood.length))
    statements: list[Push | WaitAll] = []
    for order in stretches_of(flood):
        statements += (replace(operators[at], number=next(numbers)) for at in order[-last:])
        statements.append(WaitAll())
    return Program(
        (tuple(statements),),
        workers=flood.workers,
        max_pending=flood.max_pending,
        immune=_immune(flood.variables),
    )


def run(flood: Flood) -> int:
    engine = Engine(workers=flood.workers, max_pending=flood.max_pending)
    with watchdog.watching(engine):
        return run_on(engine, flood)


def run_on(engine: Engine, flood: Flood) -> int:
    operators, immune = operators_of(flood), _immune(flood.variables)
    tokens = [Var(f"v{v}", poison=v not in immune) for v in range(flood.variables)]
    memory = workload.Memory(operators, range(flood.variables))
    calls = [_prepare(each, memory.addresses[each.number], tokens) for each in operators]
    model, before, push = SerialModel(operators, flood.variables), engine.stats(), engine.push

    for order in stretches_of(flood):
        for at in order.tolist():
            fn, reads, writes, name, device, priority, always = calls[at]
            push(fn, reads, writes, name=name, device=device, priority=priority, always=always)
        raised = []
        try:
            engine.waitall()
        except OperatorError as error:
            raised = [int(each.name) for each in (error, *error.others)]
        expect("the operators whose failures waitall raised", raised, model.run(order))
        _compare("the runs of operator", memory.runs(), model.operators[:, _RUNS])

    digests = [trace.digests for trace in memory.traces().values()]
    _compare("the hash of what was read by operator", digests, model.operators[:, _DIGESTS])
    values = [memory.value(variable) for variable in range(flood.variables)]
    _compare("the value of variable", values, model.variables[:, _VALUE])
    _compare("the version of variable", [v.version for v in tokens], model.variables[:, _VERSION])
    counts = driver.counts_since(engine, before)
    expect("stats()", counts, model.counts)
    return sum(counts)


def _immune(variables: int) -> tuple[int, ...]:
    return tuple(range(3, variables, 8))


def _prepare(operator: Push, address: int, tokens: list[Var]) -> tuple[Any, ...]:
    fn: object
    if operator.kind == "native":
        fn = Native(workload.NATIVE, address)
    elif operator.kind == "bound kernel":
        fn = workload.serial_kernel.bind(address)
    else:
        fn = workload.parallel_kernel.bind(address)
    reads, writes = ([tokens[v] for v in each] for each in (operator.reads, operator.writes))
    device = device_of(operator.device)
    return fn, reads, writes, str(operator.number), device, operator.priority, operator.always


def _compare(what: str, seen: list[int], expected: Integers) -> None:
    if len(wrong := np.flatnonzero(expected != seen)):
        raise Violation(f"{what} {wrong[0]}: got {seen[wrong[0]]}, expected {expected[wrong[0]]}")


SerialModel([Push(0)], 1).run(np.zeros(1, np.int64))  # To compile it now, as the workload is.
