"""The journal's memory: entries that any thread appends, and that Python takes away in batches.

A thread writes to the sheet that its number picks, so that sheet's lock and pages stay in its own
cache. A sheet's lock nests inside any other, and the lock of the spare pages inside that.
`engine/journal.py` says what each entry means.
"""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

import mmap
from typing import Annotated, cast

from weftline.engine.core import sync
from weftline.engine.core.sync import Lock
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.cpython import Maybe, PyObject
from weftline.jit.lowlevel import (
    Atomic,
    Inline,
    Length,
    Pointer,
    Struct,
    extern,
    i32,
    i64,
    prefetch,
    sizeof,
    u8,
)

# Those from STARTED on complete an earlier entry, so they are written even when there is no room.
PUSHED, LOOP, CHUNK, WAITED, CLAIMED, NOTED, STARTED, ENDED, TAKEN, FREED = range(10)

_SHEETS = 64
_NUMBERS, _FIELDS = 3, 7  # The second is of the tuple that Python gets, before the objects.
_MOST_SPARE = 8  # Huge pages. New memory costs more than all else that an entry needs.
_FIRST_PAGE, _HUGE_PAGE = 2**16, 2**21
_LOOK_AHEAD = 512  # Bytes. A page is cold, and the next lock would wait for a store that missed.
_USE_HUGE_PAGES = getattr(mmap, "MADV_HUGEPAGE", 0)  # Small ones would fault every few entries.


class Entry(Struct):
    """Up to three numbers follow, less any last zeros, and then its objects: counted, or null."""

    form: i32  # From the lowest: 4 bits for its kind, 2 that count numbers, and a count of objects.
    thread: i32
    time: i64
    subject: i64


class Page(Struct):
    """Entries lie right after it."""

    next: Page | None
    used: i64  # These two count the bytes of the page itself too.
    size: i64


class Sheet(Struct, align=64):
    lock: Inline[Lock]  # Guards the rest, and the pages.
    first: Page | None
    last: Page | None


class Journal(Struct):
    is_on: bool  # These two are set by Python.
    thread_key: object
    room: Atomic[i64]  # Bytes.
    dropped: Atomic[i64]  # Entries that found none.
    lock: Inline[Lock]  # Guards the next two.
    spare: Page | None
    spare_count: i64
    sheets: Annotated[Pointer[Inline[Sheet]], Length(_SHEETS)]


@extern
def madvise(start: object, length: i64, advice: i32) -> i32: ...


@function
def begin(
    journal: Journal, kind: i64, subject: i64, first: i64, second: i64, third: i64, objects: i64
) -> Entry | None:
    """Unless this gives None, the caller gives it its objects and calls `end`."""
    if kind < STARTED and journal.room.load("relaxed") <= 0:
        journal.dropped.fetch_add(1, "relaxed")
        return None
    thread = cast(i64, py.PyThread_tss_get(journal.thread_key))
    numbers = 3 if third else 2 if second else i64(first != 0)
    form = i32(kind | numbers << 4 | objects << 6)
    sheet, size = journal.sheets[thread % _SHEETS], size_of(form)
    sync.acquire(sheet.lock)
    page = sheet.last
    if page is None or page.used + size > page.size:
        page = add_page(journal, sheet, size)
    if page is None:
        sync.release(sheet.lock)
        journal.dropped.fetch_add(1, "relaxed")
        return None
    entry = cast(Entry, cast(Pointer[u8], page) + page.used)
    page.used += size
    prefetch(cast(Pointer[u8], entry) + _LOOK_AHEAD)
    entry.form, entry.thread = form, i32(thread)
    entry.time, entry.subject = sync.now(), subject
    for position in range(numbers):
        numbers_of(entry)[position] = first if position == 0 else second if position == 1 else third
    return entry


@function
def end(journal: Journal, entry: Entry) -> None:
    sync.release(journal.sheets[entry.thread % _SHEETS].lock)


@function
def note(journal: Journal, kind: i64, subject: i64, first: i64, second: i64, third: i64) -> None:
    """An entry without objects, which needs no GIL."""
    entry = begin(journal, kind, subject, first, second, third, 0)
    if entry is not None:
        end(journal, entry)


@function
def note_objects(
    journal: Journal, kind: i64, subject: i64, first: i64, second: i64, a: Maybe, b: Maybe, c: Maybe
) -> bool:
    """Gives False if it was dropped."""
    entry = begin(journal, kind, subject, first, second, 0, 3)
    if entry is not None:
        keep(entry, 0, a)
        keep(entry, 1, b)
        keep(entry, 2, c)
        end(journal, entry)
    return entry is not None


@function
def keep(entry: Entry, position: i64, instance: Maybe) -> None:
    objects_of(entry)[position] = instance
    if instance is not None:
        py.Py_IncRef(instance)


@function
def numbers_of(entry: Entry) -> Pointer[i64]:
    return cast(Pointer[i64], cast(Pointer[Inline[Entry]], entry) + 1)


@function
def objects_of(entry: Entry) -> Pointer[Maybe]:
    return cast(Pointer[Maybe], numbers_of(entry) + (entry.form >> 4 & 3))


@function
def size_of(form: i32) -> i64:
    return sizeof(Entry) + ((form >> 4 & 3) + i64(form >> 6)) * sizeof(i64)


@function
def add_page(journal: Journal, sheet: Sheet, needed: i64) -> Page | None:
    size = _FIRST_PAGE if sheet.last is None else _HUGE_PAGE
    size = max(size, needed + sizeof(Page))
    page = huge_page(journal) if size == _HUGE_PAGE else cast(Page | None, py.malloc(size))
    if page is not None:
        page.next, page.used, page.size = None, sizeof(Page), size
        if sheet.last is None:
            sheet.first = page
        else:
            sheet.last.next = page
        sheet.last = page
        journal.room.fetch_add(-size, "relaxed")
    return page


@function
def huge_page(journal: Journal) -> Page | None:
    sync.acquire(journal.lock)
    page = journal.spare
    if page is not None:
        journal.spare, journal.spare_count = page.next, journal.spare_count - 1
    sync.release(journal.lock)
    if page is None:
        page = cast(Page | None, py.aligned_alloc(_HUGE_PAGE, _HUGE_PAGE))
        if page is not None and _USE_HUGE_PAGES:
            madvise(page, _HUGE_PAGE, _USE_HUGE_PAGES)
    return page


@function
def give_back(journal: Journal, page: Page) -> None:
    journal.room.fetch_add(page.size - page.used, "relaxed")
    sync.acquire(journal.lock)
    is_kept = page.size == _HUGE_PAGE and journal.spare_count < _MOST_SPARE
    if is_kept:
        page.next, journal.spare, journal.spare_count = journal.spare, page, journal.spare_count + 1
    sync.release(journal.lock)
    if not is_kept:
        py.free(page)


@function
def take(journal: Journal, tuples: PyObject, none: PyObject) -> None:
    """Move the entries to a list. All sheets are cut at one moment, so none lacks its cause."""
    pages: Page | None = None
    for number in range(_SHEETS):
        sync.acquire(journal.sheets[number].lock)
    for number in range(_SHEETS):
        sheet = journal.sheets[number]
        if sheet.last is not None:
            sheet.last.next, pages = pages, sheet.first
        sheet.first = sheet.last = None
        sync.release(sheet.lock)
    while pages is not None:
        page, pages, done = pages, pages.next, sizeof(Page)
        while done < page.used:
            entry = cast(Entry, cast(Pointer[u8], page) + done)
            done += size_of(entry.form)
            if not append(tuples, entry, none):
                py.PyErr_Clear()
                journal.dropped.fetch_add(1, "relaxed")
        give_back(journal, page)


@function
def append(tuples: PyObject, entry: Entry, none: PyObject) -> bool:
    """`(time, kind, thread, subject, first, second, third, *objects)`, which takes the objects."""
    count, numbers = entry.form >> 6, entry.form >> 4 & 3
    made = py.untracked(py.PyTuple_New(_FIELDS + count))
    for position in range(count):
        instance = objects_of(entry)[position] or py.retain(none)
        if made is None:
            py.Py_DecRef(instance)
        else:
            py.PyTuple_SetItem(made, _FIELDS + position, instance)
    is_made = (
        made is not None
        and put(made, 0, entry.time)
        and put(made, 1, entry.form & 15)
        and put(made, 2, entry.thread)
        and put(made, 3, entry.subject)
    )
    for position in range(_NUMBERS):
        number = numbers_of(entry)[position] if position < numbers else 0
        is_made = is_made and put(cast(PyObject, made), _FIELDS - _NUMBERS + position, number)
    is_made = is_made and py.PyList_Append(tuples, cast(PyObject, made)) == 0
    py.Py_DecRef(made)
    return is_made


@function
def put(made: PyObject, position: i64, number: i64) -> bool:
    boxed = py.PyLong_FromLongLong(number)
    return boxed is not None and py.PyTuple_SetItem(made, position, boxed) == 0
