"""Gradients of what operators compute. See docs/gradients.md.

While recording, `calls.py` and `keys.py` give each result a history on the tape of `tape.py`, and
`walk.py` follows that back.
"""

from contextlib import AbstractContextManager

from weftline.ops import contexts
from weftline.ops.autograd.walk import backward

__all__ = ["backward", "is_recording", "is_training", "pause", "record"]


def record(train_mode: bool = True) -> AbstractContextManager[None]:
    """In the `with` block, operators remember how to give gradients for their operands."""
    return contexts.Setting({contexts.recording: True, contexts.training: bool(train_mode)})


def pause(train_mode: bool = False) -> AbstractContextManager[None]:
    """In the `with` block nothing is recorded, and results are constants."""
    return contexts.Setting({contexts.recording: None, contexts.training: bool(train_mode)})


def is_recording() -> bool:
    """Whether this thread or task is in a `record` block, and not paused."""
    return contexts.recording.get() is not None


def is_training() -> bool:
    """What a custom operator gets as `is_train`: the `train_mode` of the innermost block."""
    return contexts.training.get()
