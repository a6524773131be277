"""Shrinks a case while it still shows its violation.

It removes statements in ever smaller runs, opens up blocks and resets fields, and starts again
until nothing more will go. Each smaller case is passed on as it is found, so the caller may stop
at any time.
"""

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from weftline.tools.stress import flood, language
from weftline.tools.stress.language import Program, Push, Statement
from weftline.tools.stress.scenarios import Case

Shows = Callable[[Case], bool]

_TRANSLATED = (300, 3000)  # How much of the end of each stretch, which is where failures are.
_BLOCKS = ("threads", *language.BLOCKS)


def reduce(case: Case, shows: Shows) -> Iterator[Case]:
    """Ever smaller cases for which `shows` was true."""
    if isinstance(case, flood.Flood):
        while case.length > 1 and shows(shorter := replace(case, length=case.length // 2)):
            yield (case := shorter)
        programs = [flood.as_program(case, last) for last in _TRANSLATED]
        if program := next(filter(shows, programs), None):
            yield (case := program)
    if not isinstance(case, Program):
        return
    while True:
        before = case
        for simplify in (_remove_statements, _simplify_singly):
            for case in simplify(case, shows):  # noqa: B020
                yield case
        if case == before:
            return


def size_of(case: Case) -> int:
    if isinstance(case, Program):
        return len(language.statements_of(case))
    return case.length if isinstance(case, flood.Flood) else 1


def _remove_statements(program: Program, shows: Shows) -> Iterator[Program]:
    run = size_of(program)
    while run > 1:
        run, end = (min(run, size_of(program)) + 1) // 2, size_of(program)
        while end > 0:  # From the end, so that the earlier statements keep their places.
            start = max(0, end - run)
            if shows(smaller := _without(program, range(start, end))):
                yield (program := smaller)
            end = start


def _without(program: Program, places: range) -> Program:
    """Statements are numbered as `language.walk` meets them. A block's contents go with it."""
    place = -1

    def kept(statements: tuple[Any, ...]) -> Iterator[Statement]:
        nonlocal place
        for statement in statements:
            place += 1
            is_kept = place not in places
            for name in _BLOCKS:
                if block := getattr(statement, name, ()):
                    statement = replace(statement, **{name: tuple(kept(block))})
            if is_kept:
                yield statement

    return _tidied(replace(program, threads=tuple(tuple(kept(t)) for t in program.threads)))


def _tidied(program: Program) -> Program:
    """The first thread stays even if it is empty: it is the main thread, which gets signals."""
    used = set(language.variables_of(program))
    traits: dict[str, Any] = {
        name: tuple(variable for variable in getattr(program, name) if variable in used)
        for name in ("empty", "immune", "arrays")
    }
    return replace(
        program, threads=(*program.threads[:1], *filter(None, program.threads[1:])), **traits
    )


def _simplify_singly(program: Program, shows: Shows) -> Iterator[Program]:
    tried = 0
    while tried < len(candidates := list(_simpler_programs(program))):
        for candidate in candidates[tried:]:
            if shows(candidate := _tidied(candidate)):
                yield (program := candidate)
                break
            tried += 1


def _simpler_programs(program: Program) -> Iterator[Program]:
    threads = program.threads
    if len(threads) > 1:
        yield replace(program, threads=(sum(threads, ()),))
    yield from _with_a_field_reset(program, kept={"racing"})
    for at, thread in enumerate(threads):
        for simpler in _simpler_blocks(thread, is_in_operator=False):
            yield replace(program, threads=(*threads[:at], simpler, *threads[at + 1 :]))


def _simpler_blocks(block: tuple[Any, ...], is_in_operator: bool) -> Iterator[tuple[Any, ...]]:
    for at, statement in enumerate(block):
        for replacement in _replacements(statement, is_in_operator):
            yield (*block[:at], *replacement, *block[at + 1 :])


def _replacements(statement: Any, is_in_operator: bool) -> Iterator[tuple[Any, ...]]:
    is_operator = isinstance(statement, Push)
    for name in _BLOCKS:
        if block := getattr(statement, name, ()):
            if not (is_operator and is_in_operator):  # There its waits could come to deadlock.
                yield block
            for simpler in _simpler_blocks(block, is_in_operator or is_operator):
                yield (replace(statement, **{name: simpler}),)
    # Those that say where an operator runs seldom matter, and one try is cheaper than four.
    if is_operator:
        plain = replace(statement, device=0, lane="compute", priority=0, nbytes=0)
        if plain != statement:
            yield (plain,)
    yield from ((simpler,) for simpler in _with_a_field_reset(statement, kept=set()))


def _with_a_field_reset(value: Any, kept: set[str]) -> Iterator[Any]:
    """Or, for a tuple of numbers, with one of them left out."""
    for field in dataclasses.fields(value):
        current = getattr(value, field.name)
        if field.name in kept or field.name in _BLOCKS:
            continue
        if field.default is not dataclasses.MISSING and current != field.default:
            yield replace(value, **{field.name: field.default})
        if isinstance(current, tuple) and len(current) > 1:
            for at in range(len(current)):
                yield replace(value, **{field.name: current[:at] + current[at + 1 :]})
