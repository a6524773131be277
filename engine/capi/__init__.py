"""The C API: its header, and the Python half of its table. See docs/c-api.md."""

import os


def get_include() -> str:
    """The folder that holds `weftline.h`, for a C compiler's `-I`."""
    return os.path.dirname(os.path.abspath(__file__))
