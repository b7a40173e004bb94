"""Sentiment for texts and aspects, from a trained network."""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from .errors import AspectTooLongError, InputError, PathLike
from .examples import Example
from .settings import BATCH_SIZE
from .storage.model_folder import restore
from .tasks import Question, Task
from .text.tokenizer import Encoded, Tokenizer

if TYPE_CHECKING:
    from .networks.base import Network


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """The sentiment towards one mention, as `Predictor.predict` returns it.

    Args:
        row: The index of its text.
        aspect: As it was asked, or the text of the span that was asked.
        status: "ok", or why nothing was scored: "not_mentioned", "empty_text", "empty_aspect", "aspect_too_long" or
            "too_many_mentions". The fields below are then None.
        start, end: `texts[row][start:end]` is the mention. None for a category.
        sentiment: The label with the highest score.
        score_negative, score_neutral, score_positive: From 0 to 1. They are capsule lengths, not probabilities.

    >>> import absacap_models
    >>> [found, absent] = absacap_models.load("runs/mine").predict(["Good soup", "Good price"], ["soup", "ice"])
    >>> found.status, found.start, found.end, 0 <= found.score_positive <= 1
    ('ok', 5, 9, True)
    >>> absent.status, absent.sentiment
    ('not_mentioned', None)
    """

    row: int
    aspect: str
    status: str
    start: int | None = None
    end: int | None = None
    sentiment: str | None = None
    score_negative: float | None = None
    score_neutral: float | None = None
    score_positive: float | None = None


class Predictor:
    """A trained model. Get one from `absacap_models.load`, and call `predict`. It can be pickled.

    >>> import absacap_models
    >>> isinstance(absacap_models.load("runs/mine"), absacap_models.Predictor)
    True
    """

    def __init__(self, network: "Network", tokenizer: Tokenizer) -> None:
        self._network = network.eval()
        self._tokenizer = tokenizer

    def predict(
        self, texts: Iterable[str], aspects: Iterable[str | tuple[int, int]], *, batch_size: int = BATCH_SIZE
    ) -> list[Prediction]:
        """Scores aspect i in text i.

        Args:
            texts: Reviews or sentences. A long one is scored from the words around each mention.
            aspects: One for each text. A term stands for all its mentions, and a `(start, end)` span of characters
                for one. For a model of categories, each is one of those.
            batch_size: How many mentions the network scores at once. It changes scores only by rounding.

        Returns:
            One `Prediction` for each mention, in order, and at least one for each text.

        Raises:
            InputError: An argument is of the wrong kind, a span is outside its text, or a category is unknown.

        >>> import absacap_models
        >>> text = "Good soup, but the second soup was cold."
        >>> predictions = absacap_models.load("runs/mine").predict([text, text], ["soup", (5, 9)])
        >>> [(one.row, one.start) for one in predictions]
        [(0, 5), (0, 26), (1, 5)]
        """
        if isinstance(texts, str) or isinstance(aspects, str):
            raise InputError("texts and aspects must be lists; for one sentence, call predict([text], [aspect])")
        texts, aspects = list(texts), list(aspects)
        if len(texts) != len(aspects):
            raise InputError(f"expected one aspect per text, but got {len(texts)} texts and {len(aspects)} aspects")
        if type(batch_size) is not int or batch_size < 1:
            raise InputError(f"batch_size must be a whole number above 0, not {batch_size!r:.40}")
        questions = [_question(row, texts[row], aspect, self._network.task) for row, aspect in enumerate(aspects)]
        return answer(self._network, self._tokenizer, questions, batch_size)


def load(folder: PathLike, *, backend: str = "auto", device: str = "cpu") -> Predictor:
    """Loads a model that `absacap train` saved.

    Args:
        folder: The `--out` of that command.
        backend: Which kernels run it. "auto" takes the fastest that can, and any other is as in `absacap_kernels`.
        device: Such as "cpu", "cuda" or "cuda:1".

    Returns:
        A `Predictor`.

    Raises:
        InputError: The model is missing, damaged or too new, or the device or back end cannot serve it.

    >>> load("runs/mine").predict(["Good soup"], ["soup"])[0].status
    'ok'
    """
    return Predictor(*restore(Path(folder), backend, device))


def answer(
    network: "Network", tokenizer: Tokenizer, questions: Sequence[Question], batch_size: int
) -> list[Prediction]:
    """At least one prediction for each question, in order."""
    from .inference.scoring import encode_nearby, score  # Importing the package does not import torch.

    outcomes: list[str | list[Example]] = []
    encoded: list[Encoded] = []
    task = network.task
    for question in questions:
        outcome = task.locate(question)
        if not isinstance(outcome, str):
            try:
                encoded += [encode_nearby(task, tokenizer, mention) for mention in outcome]
            except AspectTooLongError:
                outcome = "aspect_too_long"
        outcomes.append(outcome)

    scores, predictions = iter(score(network, encoded, batch_size).tolist()), []
    for question, outcome in zip(questions, outcomes, strict=True):
        if isinstance(outcome, str):
            predictions.append(Prediction(row=question.row, aspect=question.aspect, status=outcome))
        else:
            predictions += [_prediction(task, question, mention, next(scores)) for mention in outcome]
    return predictions


def _question(row: int, text: str, aspect: str | tuple[int, int], task: Task) -> Question:
    if not isinstance(text, str):
        raise InputError(f"texts[{row}] must be a string, not {type(text).__name__}")
    if isinstance(aspect, str):
        return Question(row, text, aspect)
    if task.aspect_part != "mention":
        raise InputError(f"aspects[{row}] must be a category's name, not {aspect!r:.60}")
    try:
        start, end = map(operator.index, aspect)
    except (TypeError, ValueError) as error:
        raise InputError(f"aspects[{row}] must be a term or a (start, end) span, not {aspect!r:.60}") from error
    if not 0 <= start <= end <= len(text):
        raise InputError(f"aspects[{row}]: the span {start} to {end} is outside its {len(text)}-character text")
    return Question(row, text, text[start:end], (start, end))


def _prediction(task: Task, question: Question, mention: Example, scores: list[float]) -> Prediction:
    negative, neutral, positive = scores
    return Prediction(
        row=question.row,
        aspect=question.aspect,
        status="ok",
        start=mention.start,
        end=mention.end,
        sentiment=task.decode(scores),
        score_negative=negative,
        score_neutral=neutral,
        score_positive=positive,
    )
