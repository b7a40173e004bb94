"""From what a user calls a model to its folder: a path, `builtin`, or a name on the Hugging Face Hub."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from ..errors import InputError, PathLike
from .model_folder import CHANGES, CONFIG, FILES

BUILTIN = "builtin"
BUILTIN_FOLDER = Path(__file__).parents[1] / "builtin" / "saved"
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


def locate(model: PathLike) -> Path:
    """What is on disk comes first. So `runs/typo` is never sent to the Hub where there is a folder `runs`."""
    path = Path(model)
    if os.fspath(model) == BUILTIN and not os.path.exists(path / CONFIG):
        return BUILTIN_FOLDER
    if isinstance(model, str) and _HUB_NAME.fullmatch(model) and not os.path.exists(path.parent):
        failure = "no such folder, and it cannot be fetched from the Hugging Face Hub"
        return from_hub(model, (*FILES, CHANGES), failure)
    return path


def from_hub(name: str, files: Sequence[str], failure: str, revision: str | None = None) -> Path:
    """Those of its files, in the Hub's own cache."""
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=list(files)))
    except Exception as error:  # The Hub's client and its HTTP library each raise kinds of their own.
        raise InputError(f"{name}: {failure}: {str(error).strip().partition(chr(10))[0]:.200}") from error
