"""``python -m elinfer``: the same as the ``elinfer`` command."""

import sys

from elinfer.cli import main

if __name__ == "__main__":
    sys.exit(main())
