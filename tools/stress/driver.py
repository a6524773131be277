"""Runs a program on an engine, and writes down its history.

For the model, the order of pushes must be known, and so must the place of each report among them.
So unless the program is racing, each push is made and recorded under one lock. A thread also holds
the turn for each statement, and lets operators finish pushing before it starts a wait that would
not cover them. Operators never need the turn: those that wait use variables of their own.
"""

import contextlib
import dataclasses
import functools
import gc
import itertools
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any

import numpy as np

from weftline import engine as engines
from weftline.engine import Engine, Var, vars_of
from weftline.tools.stress import audit, disturbances, language, model, outcomes, watchdog
from weftline.tools.stress.history import Counts, Event, History, Scope, Violation, expect
from weftline.tools.stress.language import Program, Push, Statement
from weftline.tools.stress.operators import Launcher
from weftline.tools.stress.workload import Memory

_MAIN, _OUTSIDE = Scope(thread=0), Scope(thread=None)

_AFTER_A_FORK = Program(
    (
        (
            *(Push(n, kind, (n % 2,), (n % 3,)) for n, kind in enumerate(language.KINDS)),
            Push(6, writes=(0,), fails=True),
            Push(7, "native", reads=(0,)),
        ),
    )
)


def open_engine(program: Program) -> Engine:
    return Engine(
        mode=program.mode,
        workers=program.workers,
        seed=program.shuffle_seed if program.mode == "shuffle" else None,
        max_pending=program.max_pending,
        max_pending_bytes=program.max_pending_bytes,
    )


def run(program: Program) -> int:
    """Gives the number of operators, or raises a `Violation`."""
    with watchdog.watching(open_engine(program)) as engine:
        return run_on(engine, program)


def run_on(engine: Engine, program: Program) -> int:
    history = Driver(engine, program).run()
    (audit if program.racing else model).check(program, history)
    audit.check_waits(history)
    return sum(history.counts)


def counts_since(engine: Engine, before: dict[str, int]) -> Counts:
    stats = engine.stats()
    expect("pending operators after waitall", stats["pending"], 0)
    return Counts(*(stats[name] - before[name] for name in Counts._fields))


class Driver:
    def __init__(self, engine: Engine, program: Program) -> None:
        self._engine, self._program = engine, program
        self._variables = {v: _variable(program, v) for v in language.variables_of(program)}
        self._memory = Memory(language.operators_of(program), list(self._variables))
        self._complaints: list[str] = []
        self._launcher = Launcher(engine, self._memory, self._complaints)
        self._alarm = disturbances.Alarm()
        self._events: list[Event] = []
        self._ticks = itertools.count(1)
        self._futures: dict[int, Future[int]] = {}
        self._arguments: set[int] = set()  # Futures that the engine may still hold.
        self._markers: dict[Event, Var] = {}  # A variable that each parent alone writes.
        self._unsettled: list[Event] = []  # Parents that may not have finished pushing.
        self._capturing: set[int] = set()  # Threads on which a push would only be recorded.
        self._cutting: dict[object, None] = {}  # An entry for each finalizer or handler at work.
        self._is_over = False
        self._turn: Any = contextlib.nullcontext() if program.racing else threading.RLock()
        self._order: Any = contextlib.nullcontext() if program.racing else threading.RLock()

    def run(self) -> History:
        before = self._engine.stats()
        with self._launcher.running():
            self._run_threads()
            self._wind_up()
        if self._complaints:
            raise Violation(self._complaints[0])
        return History(
            self._events,
            self._memory.traces(),
            {variable: self._memory.value(variable) for variable in self._variables},
            {variable: vars_of(token)[0].version for variable, token in self._variables.items()},
            counts_since(self._engine, before),
        )

    def _run_threads(self) -> None:
        first, *others = self._program.threads or [()]
        start = threading.Barrier(1 + len(others))

        def run_thread(number: int, statements: Iterable[Statement]) -> None:
            start.wait()
            self._run_all(statements, Scope(number))

        threads = [
            threading.Thread(target=run_thread, args=each, name=f"pusher-{each[0]}", daemon=True)
            for each in enumerate(others, 1)
        ]
        kinds = {type(statement) for statement in language.statements_of(self._program)}
        with contextlib.ExitStack() as stack:
            if language.Signal in kinds:
                stack.enter_context(self._alarm.installed())
            if language.Litter in kinds:
                stack.enter_context(disturbances.eager_collection())
            for thread in threads:
                thread.start()
            run_thread(0, first)
            for thread in threads:
                thread.join()

    def _wind_up(self) -> None:
        """Afterwards every operator has ended, and every failure must have been raised."""
        self._is_over = True
        while self._cutting:
            time.sleep(0.001)
        self._run(language.WaitAll(), _MAIN)
        for number in list(self._futures):
            self._run(language.Result(number), _MAIN)
        self._run(language.WaitAll(), _MAIN)

    def _run_all(self, statements: Iterable[Statement], scope: Scope) -> None:
        for statement in statements:
            self._run(statement, scope)

    def _run(self, statement: Statement, scope: Scope) -> None:
        if isinstance(statement, language.Group):
            self._run_group(statement, scope)
        elif isinstance(statement, language.Pause):
            time.sleep(statement.microseconds / 1e6)
        else:
            with self._turn_for(scope):
                self._perform(Event(statement, scope))

    def _perform(self, event: Event) -> None:
        engine = self._engine
        match event.statement:
            case Push() as operator:
                self._push(event, operator)
            case language.Delete() as deletion:
                operator = language.finalizer_of(deletion)
                token, finalizer = self._variables[deletion.variable], self._launcher.finalizer
                self._queue(event, (operator,), lambda: engine.delete(token, finalizer(operator)))
            case language.Replay(pushes, times):
                self._replay(event, pushes, times)
            case language.Wait(variables, write, timeout):
                tokens = self._tokens(variables)
                self._settle(event.scope)
                self._wait(event, lambda: engine.wait(*tokens, write=write, timeout=timeout))
                event.values = tuple(map(self._memory.value, variables))
            case language.WaitAll(timeout):
                self._wait(event, lambda: engine.waitall(timeout))
            case language.WaitForSelf(through_child) if event.scope.parent is not None:
                awaited = marker = self._markers[event.scope.parent]
                if through_child:
                    engine.push(int, reads=[marker], writes=[awaited := Var()])
                self._wait(event, lambda: engine.wait(awaited))
            case language.Result(number, timeout) if future := self._futures.get(number):
                self._settle(event.scope)
                event.values = (self._wait(event, functools.partial(future.result, timeout)),)
            case language.Drop(number):
                with self._order:
                    if number in self._futures and number not in self._arguments:
                        self._futures.pop(number, None)  # A racing thread may have been first.
                        self._events.append(event)
                        event.began = event.ended = self._tick()
            case language.Cancel(None):
                self._queue(event, (), engine.cancel)
            case language.Cancel(int(number)) if future := self._futures.get(number):
                self._queue(event, (), future.cancel)
            case language.Signal(microseconds, pushes):
                self._alarm.set(microseconds, self._cutting_in(pushes) if pushes else None)
            case language.Litter(pushes):
                disturbances.Garbage(self._cutting_in(pushes))
            case language.Collect():
                gc.collect(1)
            case language.Fork():
                if complaint := disturbances.in_forked_child(self._check_child):
                    self._complaints.append(complaint)

    def _push(self, event: Event, operator: Push) -> None:
        reads, writes, body = self._tokens(operator.reads), self._tokens(operator.writes), None
        if operator.body:
            writes.append(self._markers.setdefault(event, Var(poison=False)))
            inside = Scope(None, event.scope.groups, event)
            body = functools.partial(self._run_body, operator.body, inside)
        with self._order:
            inputs = {n: future for n in operator.inputs if (future := self._futures.get(n))}
            if operator.inputs:
                self._arguments.update(inputs)
                operator = dataclasses.replace(operator, inputs=tuple(inputs))
            arguments = (operator, reads, writes, [*inputs.values()], body)
            future = self._queue(event, (operator,), lambda: self._launcher.push(*arguments))
            if future is not None:
                self._futures[operator.number] = future
            if body and not self._program.racing:
                self._unsettled.append(event)

    def _run_body(self, body: Iterable[Statement], scope: Scope) -> None:
        try:
            self._run_all(body, scope)
        except Exception as error:  # It would pass for a failure of the operator's.
            self._complaints.append(f"the body of an operator raised {error!r}")

    def _replay(self, event: Event, pushes: tuple[Push, ...], times: int) -> None:
        thread = threading.get_ident()

        def capture_and_replay() -> None:
            self._capturing.add(thread)
            with self._engine.capture() as graph:
                for each in pushes:
                    self._launcher.push(each, self._tokens(each.reads), self._tokens(each.writes))
            self._capturing.discard(thread)
            for _ in range(times):
                graph.replay()

        self._queue(event, pushes * times, capture_and_replay)
        self._capturing.discard(thread)

    def _run_group(self, group: language.Group, outside: Scope) -> None:
        scope = outside._replace(groups=(*outside.groups, self._tick()))
        event = Event(group, scope)
        with contextlib.ExitStack() as until_recorded:
            try:
                try:
                    with engines.Group() as handle:
                        self._run_all(group.body, scope)
                        until_recorded.enter_context(self._turn_for(scope))
                        self._settle(scope, but_for_its_group=True)
                        event.began = self._tick()
                        self._expose(scope, True)
                        if group.cancels:
                            handle.cancel()
                        if group.raises:
                            raise outcomes.Abandoned
                finally:
                    self._expose(scope, False)
            except BaseException as error:
                outcomes.record(event, error)
            event.ended, event.runs = self._tick(), self._memory.runs()
            self._events.append(event)

    def _queue(self, event: Event, pushed: tuple[Push, ...], call: Callable[[], Any]) -> Any:
        with self._order:
            event.pushed = pushed
            self._events.append(event)
            return self._attempt(event, call)

    def _wait(self, event: Event, call: Callable[[], Any]) -> Any:
        result = self._attempt(event, call)
        event.runs = self._memory.runs()
        self._events.append(event)
        return result

    def _attempt(self, event: Event, call: Callable[[], Any]) -> Any:
        event.began, result = self._tick(), None
        try:
            try:
                self._expose(event.scope, True)
                result = call()
            finally:
                self._expose(event.scope, False)
        except BaseException as error:
            outcomes.record(event, error)
        event.ended = self._tick()
        return result

    def _expose(self, scope: Scope, is_exposed: bool) -> None:
        if scope.thread == 0:
            self._alarm.is_exposed = is_exposed

    def _settle(self, scope: Scope, *, but_for_its_group: bool = False) -> None:
        """Let parents finish pushing. A marker carries no poison, so this reports nothing."""
        while scope.parent is None:
            with self._order:
                spared = [e for e in self._unsettled if e.scope.groups == scope.groups]
                spared = spared if but_for_its_group else []
                parents = [event for event in self._unsettled if event not in spared]
                self._unsettled = spared
            if not parents:
                return
            self._engine.wait(*(self._markers[event] for event in parents))

    def _cutting_in(self, pushes: tuple[Push, ...]) -> Callable[[], None]:
        def cut_in() -> None:
            with self._alarm.sheltered():
                self._cutting[cut_in] = None  # First, so that `_wind_up` sees it or stops it.
                if not (self._is_over or threading.get_ident() in self._capturing):
                    self._run_all(pushes, _OUTSIDE)
                del self._cutting[cut_in]

        return cut_in

    def _check_child(self) -> None:
        """L7."""
        runs = self._memory.runs()
        expect("pending operators", self._engine.stats()["pending"], 0)
        expect("workers", self._engine.stats()["workers"], self._program.workers)
        run_on(self._engine, _AFTER_A_FORK)
        expect("the runs of the parent's operators", self._memory.runs(), runs)

    def _turn_for(self, scope: Scope) -> Any:
        return self._turn if scope.parent is None else contextlib.nullcontext()

    def _tokens(self, variables: Iterable[int]) -> list[object]:
        """An array is named by a new view each time."""
        tokens = map(self._variables.__getitem__, variables)
        return [token[1:] if isinstance(token, np.ndarray) else token for token in tokens]

    def _tick(self) -> int:
        return next(self._ticks)


def _variable(program: Program, number: int) -> object:
    is_empty, is_immune = number in program.empty, number in program.immune
    if number in program.arrays and not (is_empty or is_immune):
        return np.zeros(2)
    return Var(f"v{number}", empty=is_empty, poison=not is_immune)
