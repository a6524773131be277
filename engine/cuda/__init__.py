"""NVIDIA's cards, through the driver alone. See docs/gpu.md.

Nothing is loaded until a program asks about a GPU, so the modules here are imported late.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from weftline.engine.cuda.cards import Card


def card(index: int) -> Card:
    from weftline.engine.cuda import loading

    loading.check_card(index)  # First, so that a machine without one compiles nothing.
    from weftline.engine.cuda import cards

    return cards.opened(index)


def usable() -> list[int]:
    """The indices of the cards that `card` would give."""
    from weftline.engine.cuda import loading

    return loading.usable()


def error_from(status: int, call: str) -> Exception:
    from weftline.engine.cuda import loading

    return loading.error_from(status, call)
