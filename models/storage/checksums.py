"""The SHA-256 sums under `sha256` in a model's config.json: one for each file that its predictions depend on."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..errors import InputError, as_input_error

CONFIG = "config.json"
SUMS = "sha256"
REPLACED = "replaced_weights"  # While training puts a better epoch in place, the sum of the weights before it


def with_checksums(config: dict[str, Any], folder: Path, names: Iterable[str]) -> dict[str, Any]:
    return config | {SUMS: {CONFIG: _config_sum(config), **{name: file_sum(folder / name) for name in names}}}


def verify(folder: Path, config: dict[str, Any], names: Iterable[str]) -> None:
    sums = config.get(SUMS)
    if not isinstance(sums, dict):
        raise InputError(f"{folder / CONFIG}: its checksums are missing, so the model cannot be trusted")
    for name in (CONFIG, *names):
        found = _config_sum(config) if name == CONFIG else file_sum(folder / name)
        if found not in (sums.get(name), sums.get(REPLACED)):
            raise InputError(f"{folder / name}: its checksum is wrong: it is damaged or was changed; copy it again")


def file_sum(path: Path) -> str:
    with as_input_error(path), path.open("rb") as file:
        if path.suffix == ".json":  # Windows and git may change its line ends.
            return hashlib.sha256(file.read().replace(b"\r\n", b"\n")).hexdigest()
        digest = hashlib.sha256()
        while block := file.read(1 << 20):
            digest.update(block)
        return digest.hexdigest()


def _config_sum(config: dict[str, Any]) -> str:
    content = {key: value for key, value in config.items() if key != SUMS}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
