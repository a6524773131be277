"""Loads the compiled core, and makes its functions callable from Python."""

import ctypes
from pathlib import Path
from typing import Any

from weftline.engine.core import (
    admission,
    blocking,
    blocks,
    bridges,
    cancellation,
    census,
    control,
    entries,
    handover,
    inheritance,
    journal,
    layers,
    mail,
    owners,
    parking,
    push,
    reclaim,
    replay,
    signals,
    state,
    tickets,
    variables,
    waits,
    worker,
)
from weftline.jit import memory
from weftline.jit.lowlevel import Library
from weftline.jit.markers import Compilable

library = Library(
    [
        *(push.push, push.push_async, push.push_deletion, push.push_promised),
        *(waits.drain, waits.wait, waits.await_owner, signals.wait),
        *(waits.watch, owners.watch, owners.observe, owners.close_promise, signals.subscribe),
        *(worker.serve_native, worker.serve_callables, worker.serve_shuffled),
        *(worker.run_one_queued, tickets.call_done),
        *(reclaim.serve_as_janitor, reclaim.dismiss_janitor, reclaim.collect),
        *(reclaim.outwait_census, reclaim.trim, blocks.leave),
        *(control.create_scheduler, control.is_in_operator, control.count_operators),
        *(handover.take_failure, handover.attach_record, handover.report),
        *(admission.seal, parking.dismiss, parking.rouse, variables.is_in_use),
        *(blocking.hold, blocking.ask_to_resume, blocking.await_place, census.take),
        *(owners.close, owners.is_over, cancellation.cancel_all, cancellation.cancel_promised),
        *(inheritance.create_failure, inheritance.take_value, waits.watch_all),
        *(mail.ring, mail.await_bell, mail.take, layers.empty_var, layers.capturing),
        *(entries.note_objects, entries.take, journal.running_number),
        *(journal.note_claim, journal.note_taken, journal.note_freed),
        *(replay.claim, replay.replay, bridges.split, variables.split_unowned),
        *(control.deallocate_engine, variables.deallocate_var, owners.deallocate_owner),
        *(tickets.deallocate_done, handover.deallocate_handle, blocking.deallocate_signal_handle),
    ],
    decided_by=[Path(state.__file__).parent],
)

note_claim = library.callable(journal.note_claim)
note_taken = library.callable(journal.note_taken)
note_freed = library.callable(journal.note_freed)
note_objects = library.callable(entries.note_objects)
take_entries = library.callable(entries.take)
running_number = library.callable(journal.running_number)
await_owner = library.callable(waits.await_owner)
watch_all = library.callable(waits.watch_all)
watch_owner = library.callable(owners.watch)
subscribe = library.callable(signals.subscribe)
await_signal = library.callable(signals.wait)
serve_native = library.callable(worker.serve_native, release_gil=True)
serve_callables = library.callable(worker.serve_callables)
serve_shuffled = library.callable(worker.serve_shuffled)
run_one_queued = library.callable(worker.run_one_queued)
call_done = library.callable(tickets.call_done)
serve_as_janitor = library.callable(reclaim.serve_as_janitor)
dismiss_janitor = library.callable(reclaim.dismiss_janitor)
collect = library.callable(reclaim.collect)
trim = library.callable(reclaim.trim)
outwait_census = library.callable(reclaim.outwait_census)
create_scheduler = library.callable(control.create_scheduler)
is_in_operator = library.callable(control.is_in_operator)
count_operators = library.callable(control.count_operators)
take_failure = library.callable(handover.take_failure)
attach_record = library.callable(handover.attach_record)
report = library.callable(handover.report)
seal = library.callable(admission.seal)
dismiss = library.callable(parking.dismiss)
rouse = library.callable(parking.rouse)
is_in_use = library.callable(variables.is_in_use)
hold_signal = library.callable(blocking.hold)
ask_to_resume = library.callable(blocking.ask_to_resume)
await_place = library.callable(blocking.await_place)
take_census = library.callable(census.take)
close_group = library.callable(owners.close)
observe = library.callable(owners.observe)
close_promise = library.callable(owners.close_promise)
is_over = library.callable(owners.is_over)
cancel_all = library.callable(cancellation.cancel_all)
cancel_promised = library.callable(cancellation.cancel_promised)
create_failure = library.callable(inheritance.create_failure)
take_value = library.callable(inheritance.take_value)
ring = library.callable(mail.ring)
await_bell = library.callable(mail.await_bell, release_gil=True)
take_mail = library.callable(mail.take)
claim = library.callable(replay.claim)
replay_plan = library.callable(replay.replay)
split = library.callable(bridges.split)
split_unowned = library.callable(variables.split_unowned)

leave_block = library.builtins(blocks.leave, "__exit__").method_of(object)


def carrier(struct: type, deallocator: Compilable, *shows: str) -> Any:
    return memory.carrier(struct, deallocator=library.address(deallocator), shows=shows)


runtime = memory.allocate(state.Runtime)  # `bridge.py` fills in its Python objects.
memory.immortal(runtime)

get_thread_local = memory.python_function("PyThread_tss_get", ctypes.c_ssize_t, ctypes.c_void_p)
set_thread_local = memory.python_function(
    "PyThread_tss_set", ctypes.c_int, ctypes.c_void_p, ctypes.c_ssize_t
)


def new_thread_local() -> int:
    key: int = memory.python_function("PyThread_tss_alloc", ctypes.c_void_p)()
    if memory.python_function("PyThread_tss_create", ctypes.c_int, ctypes.c_void_p)(key) != 0:
        raise OSError("this process has run out of thread-local keys")
    return key


runtime.thread_key, runtime.operator_key = new_thread_local(), new_thread_local()
runtime.collecting_key = new_thread_local()
