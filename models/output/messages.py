"""Under torchrun, only the first process speaks and writes."""

import os
import sys


def is_first_process() -> bool:
    return "LOCAL_RANK" not in os.environ or os.environ.get("RANK", "0") == "0"


def say(*lines: str) -> None:
    if lines and is_first_process():
        print(*lines, sep="\n", file=sys.stderr)
