"""A saved model: one folder of JSON and safetensors. Its JSON is checked before torch is imported, which is slow."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tokenizers

from ..configurations import MODELS
from ..errors import InputError, as_input_error
from ..examples import DEFAULT_LABELS
from ..settings import Settings, TrainingSettings, override
from ..tasks import TASKS, Task
from ..text.passages import PassageTokenizer
from ..text.subword_tokenizer import TOKENIZER, SubwordTokenizer
from ..text.tokenizer import Tokenizer
from ..text.vocabulary import Vocabulary
from ..text.word_tokenizer import VOCABULARY, word_tokenizer_class
from .checksums import CONFIG, SUMS, verify, with_checksums
from .json_files import read_json_object, write_json_object

if TYPE_CHECKING:
    from ..networks.base import Network

FORMAT_VERSION = 2
WEIGHTS, HISTORY = "model.safetensors", "training.json"
# In place of its weights and tokenizer, `builtin` names a published encoder, and holds changes to it.
BASE, CHANGES = "base", "changes.safetensors"
FILES = (VOCABULARY, TOKENIZER, WEIGHTS, HISTORY, CONFIG)  # A model has one of the first two.

_KNOWN: dict[str, Sequence[Any]] = {
    "network": [*MODELS],
    "task": [*TASKS],
}


def config_fields(model: str, task: Task, settings: Settings, format_version: int) -> dict[str, Any]:
    """Our part of config.json, less the encoder's."""
    return {"format_version": format_version, "network": model, **task.config(), "settings": asdict(settings)}


def save(folder: Path, network: "Network", tokenizer: Tokenizer, history: dict[str, Any]) -> None:
    network.save_pretrained(folder)
    tokenizer.save(folder)
    write_json_object(folder / HISTORY, history)
    config = read_json_object(folder / CONFIG) | network.task.config()  # transformers leaves out its own defaults.
    write_json_object(folder / CONFIG, with_checksums(config, folder, _signed_files(config)))
    (folder / WEIGHTS).chmod((folder / CONFIG).stat().st_mode)  # safetensors may leave it readable by its owner alone.


def restore(folder: Path, backend: str, device: str = "cpu") -> tuple["Network", Tokenizer]:
    config = read_config(folder)
    if BASE in config:
        return _restore_changes(folder, config, backend, device)
    tokenizer = _read_subwords(folder, config) if config.get("transformer") else _read_words(folder, config)
    with as_input_error(folder / WEIGHTS):
        (folder / WEIGHTS).stat()
    check_whole(folder, config)
    network = _read_network(folder, config, backend, device)

    from ..networks.runtime import check_network
    from .weight_checks import check_weights

    if SUMS not in config:
        check_weights(folder / WEIGHTS, network)
    check_network(network, tokenizer)
    return network, tokenizer


def _restore_changes(folder: Path, config: dict[str, Any], backend: str, device: str) -> tuple["Network", Tokenizer]:
    verify(folder, config, [CHANGES])

    from ..builtin.loading import assemble
    from ..networks.runtime import check_backend, check_network, usable_device

    place = usable_device(device)
    check_backend(backend, place)
    network, tokenizer = assemble(folder, config, backend)
    check_network(network.to(place), tokenizer)
    return network, tokenizer


def weights_file(config: dict[str, Any]) -> str:
    return CHANGES if BASE in config else WEIGHTS


def check_whole(folder: Path, config: dict[str, Any]) -> None:
    """Format 1 had no checksums."""
    if config["format_version"] > 1 or SUMS in config:
        verify(folder, config, _signed_files(config))


def _signed_files(config: dict[str, Any]) -> tuple[str, str]:
    return TOKENIZER if config.get("transformer") else VOCABULARY, WEIGHTS


def read_config(folder: Path) -> dict[str, Any]:
    path = folder / CONFIG
    with as_input_error(folder):
        if path not in folder.iterdir():
            raise InputError(f"{folder}: not a saved model: it has no {CONFIG}")
    config = read_json_object(path)
    version = config.get("format_version")
    if type(version) is not int or version < 1:
        raise InputError(f"{path}: not a model saved by absacap: it has no format_version")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{folder}: saved in format {version}, but this version reads up to format {FORMAT_VERSION}; "
            "upgrade absacap-kernels"
        )
    for key, known in _KNOWN.items():
        if config.get(key) not in known:
            choices = " or ".join(map(repr, known))
            raise InputError(f"{path}: {key} is {config.get(key)!r:.80}, but this version runs only {choices}")
    id2label = config.get("id2label")
    labels = [id2label.get(str(index)) for index in range(len(id2label))] if isinstance(id2label, dict) else []
    if (
        not _is_strings(labels)
        or len(set(labels)) < max(2, len(labels))
        or (version == 1 and (*labels,) != DEFAULT_LABELS)
    ):
        raise InputError(f"{path}: id2label is {id2label!r:.80}, which does not name this model's labels")
    if not _is_strings(config.get("categories")) or bool(config["categories"]) != (config["task"] == "acsa"):
        raise InputError(f"{path}: the categories do not fit the task")
    settings = config.get("settings")
    if not isinstance(settings, dict):
        raise InputError(f"{path}: the settings are missing")
    needed = asdict(override(MODELS[config["network"]].settings(), settings, path, saved=True)).keys() - asdict(
        TrainingSettings()
    )
    if missing := needed - settings.keys():
        raise InputError(f"{path}: the settings lack {', '.join(sorted(missing))}")
    return config


def _read_words(folder: Path, config: dict[str, Any]) -> Tokenizer:
    path, vectors = folder / VOCABULARY, config.get("vectors")
    if not isinstance(vectors, dict) or type(vectors.get("rows")) is not int:
        raise InputError(f"{folder / CONFIG}: it describes no encoder")
    words: Any = read_json_object(path).get("words")
    if not _is_strings(words):
        raise InputError(f'{path}: expected a list of strings as "words"')
    if len(words) + 1 != vectors["rows"]:
        raise InputError(f"{path}: {len(words)} words, but {CONFIG} expects {vectors['rows'] - 1}")
    settings = config["settings"]
    return word_tokenizer_class(config["format_version"])(
        Vocabulary(words), settings["max_tokens"], settings["markers"]
    )


def _read_subwords(folder: Path, config: dict[str, Any]) -> Tokenizer:
    try:
        pieces = tokenizers.Tokenizer.from_file(str(folder / TOKENIZER))
    except Exception as error:  # The only kind that tokenizers raises
        raise InputError(f"{folder / TOKENIZER}: {error}") from error
    settings = config["settings"]
    kind = PassageTokenizer if MODELS[config["network"]].tags else SubwordTokenizer
    return kind(pieces, settings["max_tokens"], settings["markers"])


def _read_network(folder: Path, config: dict[str, Any], backend: str, device: str) -> "Network":
    from safetensors import SafetensorError

    from ..networks.base import NetworkConfig, network_class
    from ..networks.runtime import check_backend, quiet_transformers, usable_device

    try:
        with quiet_transformers():
            loaded: Any = network_class(config["network"]).from_pretrained(
                folder,
                config=NetworkConfig(**{key: value for key, value in config.items() if key != SUMS}),
                backend=backend,
                use_safetensors=True,
                local_files_only=True,
                ignore_mismatched_sizes=True,  # Reported below, by name.
                output_loading_info=True,
            )
    except (SafetensorError, OSError) as error:
        raise InputError(f"{folder / WEIGHTS}: the file is cut short, damaged or unreadable: {error}") from error
    except Exception as error:  # Each kind of encoder checks its own description, and raises what it likes.
        raise InputError(f"{folder / CONFIG}: cannot build the network that it describes: {error!s:.200}") from error
    network, report = loaded
    wrong = [*report["missing_keys"], *report["unexpected_keys"], *(name for name, *_ in report["mismatched_keys"])]
    if wrong:
        raise InputError(f"{folder / WEIGHTS}: the weights do not fit {CONFIG}, starting with {min(wrong)}")
    check_backend(backend, network.to(usable_device(device)).device)
    return network


def _is_strings(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)
