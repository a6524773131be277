"""A run as one HTML page."""

import html

from weftline.profiler import tables
from weftline.profiler.views import View


def as_html(view: View) -> str:
    return f"<!doctype html><meta charset=utf-8><pre>{html.escape(tables.as_text(view))}</pre>"


def as_frame(view: View) -> str:
    """For a notebook."""
    return f'<iframe srcdoc="{html.escape(as_html(view))}"></iframe>'
