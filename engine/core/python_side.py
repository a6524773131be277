"""The Python objects that the core uses, all immortal. `engine/bridge.py` supplies them."""

from __future__ import annotations

from typing import TypeAlias

from weftline.jit.cpython import PyObject
from weftline.jit.lowlevel import Struct

Callback: TypeAlias = PyObject


class PythonSide(Struct):
    """The start of the `Runtime`."""

    var_type: PyObject
    kernel_type: PyObject
    bound_type: PyObject
    native_type: PyObject
    done_type: PyObject
    handle_type: PyObject
    future_type: PyObject
    tuple_type: PyObject
    list_type: PyObject
    str_type: PyObject
    empty_tuple: PyObject
    base_name: PyObject  # "base"
    module_name: PyObject  # "__name__"
    default_lane: PyObject
    keywords: PyObject  # {name: position} for the parameters of `push`.
    array_variables: PyObject  # {id of an array that has no array as its base: its Vars}
    unstarted_types: PyObject  # A dict whose keys are the types of coroutines and generators.
    is_wrapper: PyObject  # {name of a module: whether "Pushed at" passes over it}
    forced_tuning: PyObject  # These four are ContextVars.
    group: PyObject
    scope: PyObject
    owner_scope: PyObject

    # Python takes over wherever speed does not matter.
    refuse: Callback
    refuse_unstarted: Callback
    route: Callback
    adopt: Callback
    rouse_workers: Callback
    do_nothing: Callback
    end_forked_child: Callback
    number_thread: Callback
    vars_of: Callback
    holders_in: Callback
    parts_of: Callback
    unwrap: Callback
    with_results: Callback
    attach_variables: Callback
    name_of: Callback
    name_in_scope: Callback
    meet_group: Callback
    capturing: Callback
    record: Callback
    make_probe: Callback
    prepare_thread: Callback
    deliver: Callback
    after_inline: Callback
    serve_inline: Callback
    read_wait_options: Callback
    wait_watchfully: Callback
    await_turn: Callback
    time_out: Callback
    conclude_wait: Callback
