"""What training, scoring and the networks need to know of a task."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

from ..examples import DEFAULT_LABELS, Example
from ..text.tokenizer import Encoded, Span, Tokenizer
from .categories import Categories


class Question(NamedTuple):
    """Without a span, it asks about every mention of the aspect."""

    row: int
    text: str
    aspect: str
    span: Span | None = None


class Task(ABC):
    name: ClassVar[str]  # As after --task, and in config.json
    aspect_part: ClassVar[Literal["mention", "aspect"]]  # Which of a batch's parts stands for the aspect

    def __init__(self, labels: Sequence[str] = DEFAULT_LABELS, categories: Sequence[str] = ()) -> None:
        self.labels = tuple(labels)  # Label i has output i.
        self.categories = Categories(categories)

    @classmethod
    def for_training(cls, examples: Iterable[Example], labels: Sequence[str] = DEFAULT_LABELS) -> "Task":
        return cls(labels)

    def config(self) -> dict[str, Any]:
        """Its part of config.json."""
        id2label = {str(index): label for index, label in enumerate(self.labels)}
        return {"task": self.name, "id2label": id2label, "categories": self.categories.names}

    @abstractmethod
    def check_aspect(self, aspect: str) -> None:
        """Raises `InputError` if no text could be asked about it."""

    @abstractmethod
    def locate(self, question: Question) -> list[Example] | str:
        """The examples that answer it, or the status that says why there are none."""

    @abstractmethod
    def encode(self, tokenizer: Tokenizer, example: Example) -> Encoded:
        """What the network reads."""

    @abstractmethod
    def target(self, example: Example) -> Any:
        """What the loss compares the network's output with."""

    @abstractmethod
    def decode(self, scores: Sequence[float]) -> str:
        """From the network's output for one example to its answer."""

    @abstractmethod
    def measure(self, targets: Iterable[Any], scores: Iterable[Sequence[float]]) -> dict[str, Any]:
        """The report of `absacap evaluate --json`."""

    def encode_labelled(self, tokenizer: Tokenizer, examples: Iterable[Example]) -> list[dict[str, Any]]:
        return [{**self.encode(tokenizer, example), "label": self.target(example)} for example in examples]
