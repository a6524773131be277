"""The functions of `weftline.h`. They are a library of their own, loaded on first use.

Each has a quick way, which needs no GIL, and hands anything unusual to Python. An operator that is
made the quick way cannot count references, so it BORROWS its objects. Its callee and device belong
to a definition, which is immortal. Each of its Vars belongs to a handle in C, and `release_var`
leaves that reference with a waiter, which outlasts every earlier user of the variable.
"""
