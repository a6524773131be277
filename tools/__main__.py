"""`python -m weftline.tools`: the same as the `weftline` command."""

import sys

from weftline.tools.cli import main

if __name__ == "__main__":
    sys.exit(main())
