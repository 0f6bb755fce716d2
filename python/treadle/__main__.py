"""Starts the `treadle` command, which an installed package holds beside this file."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    """Replaces this process by the command."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(Path(__file__).with_name("treadle"), ["treadle", *sys.argv[1:]])


if __name__ == "__main__":
    main()
