"""Operators that have been launched, and that nothing on the host has waited for.

Such an operator *takes off*: it gives its variables up to other GPU kernels, which have their own
streams wait for its event, while to all else it still holds them (`variables.awaits_landing`). Its
stream's lander thread *lands* it once the event has come, and only then has it ended. So waits, the
host's operators and the reuse of memory all see real ends, and a chain of kernels never stops.

An operator takes off only if it is sure to succeed, short of an error that kills the context. Then
all that followed it fail too, since they are on the same card, so none has acted on a bad value.
"""

from __future__ import annotations

from typing import cast

from weftline.engine.core import (
    completion,
    epochs,
    failures,
    operators,
    owners,
    poison,
    reclaim,
    sync,
    variables,
)
from weftline.engine.core.gpu import streams
from weftline.engine.core.gpu.driver import CUDA_ERROR_NOT_READY, CUDA_SUCCESS, Text
from weftline.engine.core.gpu.state import AWAKE, DISMISSED, PARKED, Flight, Sequel, Stream
from weftline.engine.core.state import (
    COMPLETED,
    ENDED,
    EXCLUDES,
    FAILED,
    FILLS,
    FINISHED,
    STARTED,
    WRITES,
    Chain,
    Failure,
    Operator,
    Request,
    Variable,
    Worker,
)
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.lowlevel import i32, i64, sizeof, stack, stack_array, text

_EVENTS_AT_ONCE = 8


@function
def flight_of(request: Request) -> Flight:
    return cast(Flight, request.operator.entry)


@function
def follow_predecessors(operator: Operator, running: Stream) -> None:
    """Have the stream wait for what conflicts with the operator, and is in flight on others."""
    for position in range(operator.request_count):
        request = operators.requests_of(operator)[position]
        if request.mode:
            follow_on(request, running)


@function
def follow_on(request: Request, running: Stream) -> None:
    """The driver is not called under the lock, so an event may by then stand for later work.

    That only makes the stream wait for longer. It cannot wait for ever, since all that an event
    stands for has been queued already.
    """
    variable, events = request.variable, stack_array(object, _EVENTS_AT_ONCE)
    sync.acquire(variable.lock)
    earlier, count = variable.flights, 0
    while earlier is not None:
        if (earlier.mode | request.mode) & EXCLUDES and flight_of(earlier).stream is not running:
            events[count % _EVENTS_AT_ONCE], count = flight_of(earlier).event, count + 1
        earlier = earlier.next
    sync.release(variable.lock)
    for position in range(count if count <= _EVENTS_AT_ONCE else 0):
        status = running.card.driver.cuStreamWaitEvent(running.handle, events[position], 0)
        streams.check(running, status, text("cuStreamWaitEvent"))
    if count > _EVENTS_AT_ONCE:  # Readers on ever so many streams.
        outwait_on(request)


@function
def outwait_predecessors(operator: Operator) -> None:
    """For one that has no stream to do the waiting. Its end must still imply theirs."""
    for position in range(operator.request_count):
        request = operators.requests_of(operator)[position]
        if request.mode:
            outwait_on(request)


@function
def outwait_on(request: Request) -> None:
    """The request is granted, so no more flights that conflict with it can take off."""
    variable, attempts = request.variable, 0
    while True:
        sync.acquire(variable.lock)
        is_behind = variable.is_flown and variables.conflicts_with_flights(variable, request)
        sync.release(variable.lock)
        if not is_behind:
            return
        attempts = sync.back_off(attempts)


@function
def prepare(operator: Operator, running: Stream) -> Flight | None:
    """Record the operator's event. Gives None if the driver fails."""
    flight = running.own_spares or running.spares.exchange(None, "acquire")
    if flight is None:
        flight = cast(Flight, sync.allocate(sizeof(Flight)))
        flight.stream = running
    flight.event, running.own_spares = flight.event or streams.new_event(running), flight
    if flight.event is None or not streams.record(running, flight.event):
        return None
    running.own_spares, flight.operator = flight.next, operator
    py.memcpy(flight.sequel, running.sequel, sizeof(Sequel))
    return flight


@function
def take_off(flight: Flight, worker: Worker | None) -> Operator | None:
    """Gives the successor to run next."""
    operator, running, released = flight.operator, flight.stream, stack(Chain)
    running.card.in_flight.fetch_add(1, "relaxed")  # Before a successor can run out of memory.
    for position in range(operator.request_count):
        request = operators.requests_of(operator)[position]
        if request.mode & WRITES and request.variable.is_empty:
            request.mode |= FILLS
    failures.settle(operator, None)
    operator.stage.store(STARTED, "relaxed")
    operator.entry = flight
    for position in range(operator.request_count):
        request = operators.requests_of(operator)[position]
        if request.mode:
            let_others_in(request, released)
    successor = completion.pass_on(operator.queue.crew.scheduler, released, worker)
    flight.next = running.departed.load("relaxed")
    while not running.departed.compare_exchange(flight.next, flight, "seq_cst"):
        flight.next = running.departed.load("relaxed")
    # The lander says that it is parking and then looks for flights; this does the reverse.
    is_parked = running.lander.load("seq_cst") == PARKED
    if is_parked and running.lander.compare_exchange(PARKED, AWAKE, "seq_cst"):
        sync.unpark(running.parker)
    return successor


@function
def let_others_in(request: Request, released: Chain) -> None:
    variable = request.variable
    sync.acquire(variable.lock)
    if request.mode & EXCLUDES:  # Whoever waits for it will have waited for all before it.
        variable.holders, variable.flights = 0, None
        variable.flying_writes += 1
    else:
        variable.holders -= 1
        variable.flying_reads += 1
        strike_off(variable, None, flight_of(request).stream)
    request.next, variable.flights, variable.is_flown = variable.flights, request, True
    variables.grant_and_unlock(variable, released)


@function
def strike_off(variable: Variable, request: Request | None, reads_of: Stream | None) -> None:
    """Take a request off the variable's list, or a stream's read."""
    before: Request | None = None
    listed = variable.flights
    while listed is not None:
        if listed is request or (
            flight_of(listed).stream is reads_of and not listed.mode & EXCLUDES
        ):
            if before is None:
                variable.flights = listed.next
            else:
                before.next = listed.next
            return
        before, listed = listed, listed.next


@function
def serve_as_lander(running: Stream) -> None:
    """Without the GIL, until it is dismissed. By then nothing is in flight."""
    running.card.driver.cuCtxSetCurrent(running.card.context)
    running.parker = running.parker or sync.new_parker()
    while await_departure(running):
        latest, oldest = running.departed.exchange(None, "acquire"), None
        last = latest
        while latest is not None:
            flight, latest = latest, latest.next
            flight.next, oldest = oldest, flight
        land_all(cast(Flight, oldest), cast(Flight, last))


@function
def await_departure(running: Stream) -> bool:
    give_up = sync.now() + sync.SPIN_TIME
    while running.departed.load("seq_cst") is None:
        if running.lander.load("seq_cst") == DISMISSED:
            return running.departed.load("seq_cst") is not None  # One may have left just before.
        if sync.now() < give_up:
            sync.offer_core()
        elif running.lander.compare_exchange(AWAKE, PARKED, "seq_cst"):
            missed = running.departed.load("seq_cst") is not None
            if not (missed and running.lander.compare_exchange(PARKED, AWAKE, "seq_cst")):
                sync.park(running.parker)
    return True


@function
def dismiss_lander(running: Stream) -> None:
    if running.lander.exchange(DISMISSED, "seq_cst") == PARKED:
        sync.unpark(running.parker)


@function
def land_all(first: Flight, last: Flight) -> None:
    """One question to the driver does for all of them, when the card is keeping up."""
    running, driver = first.stream, first.stream.card.driver
    flight: Flight | None = first
    status_of_all = i32(CUDA_ERROR_NOT_READY)
    while flight is not None:
        if status_of_all != CUDA_SUCCESS and flight is not last:
            status_of_all = driver.cuEventQuery(last.event)
        is_known = status_of_all == CUDA_SUCCESS
        land(flight, i32(CUDA_SUCCESS) if is_known else driver.cuEventSynchronize(flight.event))
        flight = flight.next
    last.next = running.spares.load("relaxed")
    while not running.spares.compare_exchange(last.next, first, "release"):
        last.next = running.spares.load("relaxed")


@function
def land(flight: Flight, status: i32) -> None:
    """As `completion.finish` and `let_go` would have ended it."""
    operator, released, failure = flight.operator, stack(Chain), None
    scheduler, epoch = operator.queue.crew.scheduler, operator.epoch
    operator.stage.store(ENDED, "relaxed")  # Before a failure can take its origin from a census.
    if status == CUDA_SUCCESS:
        streams.play(flight.sequel)
    elif operator.outcome == COMPLETED:
        failure = fail(operator, status, text("cuEventSynchronize"))
        failure.references.fetch_add(1, "relaxed")
        operator.outcome, failure.worker = FAILED, operator.worker
        failures.announce(scheduler, failure)
    flight.stream.card.in_flight.fetch_add(-1, "release")
    reclaim.retire(scheduler, operator)
    for position in range(operator.request_count):
        request = operators.requests_of(operator)[position]
        if request.mode:
            give_up(request, failure, released)
    if failure is not None:
        poison.drop_failure(failure)
    if operator.owner is not None:
        owners.leave_after(operator, operator.owner)
    operator.stage.store(FINISHED, "release")
    completion.dispatch(scheduler, released)
    epochs.leave(epoch, 1)


@function
def fail(operator: Operator, status: i64, call: Text) -> Failure:
    failure = failures.create(operator)
    failure.status, failure.driver_call = status, call
    return failure


@function
def give_up(request: Request, failure: Failure | None, released: Chain) -> None:
    variable = request.variable
    sync.acquire(variable.lock)
    if failure is not None and request.mode & WRITES:
        poison_late(variable, failure)
        if request.mode & FILLS and not variable.is_immune:
            take_value_back(request, failure)
    variables.count_write(variable, request, -1)
    variable.flying_writes -= request.mode & EXCLUDES != 0
    variable.flying_reads -= request.mode & EXCLUDES == 0
    variable.is_flown = variable.flying_reads + variable.flying_writes != 0
    strike_off(variable, request, None)
    if variable.watchers is not None:
        variables.tell_watchers(variable, request.operator, released)
    variables.grant_and_unlock(variable, released)


@function
def take_value_back(request: Request, failure: Failure) -> None:
    """Taking off counted the variable as written. `failures.mark_writes` has the rule."""
    request.variable.is_empty, promise = True, owners.promise_of(request.operator)
    if promise is None or request.variable is not promise.variable:
        failure.voided.store(1, "relaxed")


@function
def poison_late(variable: Variable, failure: Failure) -> None:
    """Unless a later operator has, or is writing the variable and so is about to fail itself.

    Readers may be looking at the old poison, which the new keeps alive.
    """
    if variable.holders >= 0 and not variable.is_immune:
        old = variable.poison.load("relaxed")
        if old is None or old.failure.sequence < failure.sequence:
            poison.put_on(variable, poison.prepend(failure, old))
