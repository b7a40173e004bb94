"""Sentiment for texts and aspects, from a trained network."""

import operator
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .data.frames import is_frame, listed, texts_and_aspects
from .errors import AspectTooLongError, InputError, PathLike
from .examples import DEFAULT_LABELS, Example
from .inference.opening import Model
from .output.messages import as_python_warnings
from .settings import BATCH_SIZE
from .tasks import Question, Task
from .tasks.calibration import confidence
from .text.coverage import few_known_words, sampling_step
from .text.mentions import readable
from .text.tokenizer import Encoded, Tokenizer

if TYPE_CHECKING:
    from .networks.base import Network

# Mentions are sorted by length before they are cut into batches, so a larger chunk wastes less on padding.
CHUNK_BATCHES = 32


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """The sentiment towards one mention, as `Predictor.predict` returns it.

    Args:
        row: The index of its text.
        aspect: As it was asked, or the text of the span that was asked.
        status: "ok", or why nothing was scored: "not_mentioned", "empty_text", "empty_aspect", "aspect_too_long" or
            "too_many_mentions"; or "not_discussed", from a model of categories that can tell.
            The fields below are then None.
        start, end: `texts[row][start:end]` is the mention. None for a category.
        sentiment: The label with the highest score.
        score_negative, score_neutral, score_positive: From 0 to 1. They are capsule lengths, not probabilities.
            None if the model lacks that label: the property `scores` has every label's.

    >>> import absacap_models
    >>> [found, absent] = absacap_models.load("runs/mine").predict(["Good soup", "Good price"], ["soup", "ice"])
    >>> found.status, found.start, found.end, 0 <= found.score_positive <= 1
    ('ok', 5, 9, True)
    >>> list(found.scores)
    ['negative', 'neutral', 'positive']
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

    @property
    def confidence(self) -> float | None:
        """The chance that the answer is right. None from a model that was saved without a calibration."""
        return vars(self).get("_confidence")  # A field would change what `asdict` gives.

    @property
    def scores(self) -> dict[str, float]:
        """By label, whichever labels the model has. Empty unless `status` is "ok"."""
        return {label: getattr(self, f"score_{label}") for label in DEFAULT_LABELS} if self.sentiment else {}


@dataclass(frozen=True, kw_only=True)
class OwnLabelsPrediction(Prediction):
    """From a model with labels of the user's own. A field of the base class would change what `asdict` gives."""

    label_scores: tuple[tuple[str, float], ...]

    @property
    def scores(self) -> dict[str, float]:
        return dict(self.label_scores)


class Predictor:
    """A trained model. Get one from `absacap_models.load`, and call `predict`. It can be pickled.

    >>> import absacap_models
    >>> isinstance(absacap_models.load("runs/mine"), absacap_models.Predictor)
    True
    """

    _name = "unnamed"  # For a report

    def __init__(self, network: "Network", tokenizer: Tokenizer) -> None:
        self._network = network.eval()
        self._tokenizer = tokenizer

    @property
    def labels(self) -> tuple[str, ...]:
        """What `Prediction.sentiment` can be."""
        return self._network.task.sentiments

    def predict(
        self, texts: Any, aspects: Iterable[str | tuple[int, int]] | None = None, *, batch_size: int = BATCH_SIZE
    ) -> list[Prediction]:
        """Scores aspect i in text i.

        Args:
            texts: Reviews or sentences. A long one is scored from the words around each mention. Or a DataFrame
                with a text column, or one column of it. There, a missing text gets the status "empty_text".
            aspects: One for each text. A term stands for all its mentions, and a `(start, end)` span of characters
                for one. For a model of categories, each is one of those. For a DataFrame, by default its aspect column.
            batch_size: How many mentions the network scores at once. It changes scores only by rounding.

        Returns:
            One `Prediction` for each mention, in order, and at least one for each text.

        Raises:
            InputError: An argument is of the wrong kind, a span is outside its text, or a category is unknown.
                Or a score is not finite, which means that the model is damaged.

        Warns if the model knows few of the texts' words, as when they are in another language.

        >>> import absacap_models
        >>> text = "Good soup, but the second soup was cold."
        >>> predictions = absacap_models.load("runs/mine").predict([text, text], ["soup", (5, 9)])
        >>> [(one.row, one.start) for one in predictions]
        [(0, 5), (0, 26), (1, 5)]
        """
        if is_frame(texts):
            texts, aspects = texts_and_aspects(texts, aspects, self._network.task.name)
        if isinstance(texts, str) or isinstance(aspects, str) or aspects is None or is_frame(aspects):
            raise InputError("texts and aspects must be lists; for one sentence, call predict([text], [aspect])")
        texts, aspects = listed(texts), listed(aspects)
        if len(texts) != len(aspects):
            raise InputError(f"expected one aspect per text, but got {len(texts)} texts and {len(aspects)} aspects")
        if type(batch_size) is not int or batch_size < 1:
            raise InputError(f"batch_size must be a whole number above 0, not {batch_size!r:.40}")
        questions = [_question(row, texts[row], aspect, self._network.task) for row, aspect in enumerate(aspects)]
        sample = map(readable, texts[:: sampling_step(len(texts))])
        if warning := few_known_words(self._tokenizer, sample, self._network.config.known_words, least=50):
            warnings.warn(warning, stacklevel=2)
        return list(answer(self._network, self._tokenizer, questions, batch_size))


def load(folder: PathLike, *, backend: str = "auto", device: str = "cpu", precision: str = "float32") -> Predictor:
    """Loads a saved model.

    Args:
        folder: The `--out` of `absacap train`, "builtin", or a name on the Hugging Face Hub such as "owner/model".
        backend: Which kernels run it. "auto" takes the fastest that can, and any other is as in `absacap_kernels`.
        device: Such as "cpu", "cuda" or "cuda:1".
        precision: "float32", or "int8" for a transformer's linear layers on the CPU, which is faster and less exact.
            Where int8 cannot be used, it warns and scores in float32.

    Returns:
        A `Predictor`.

    Raises:
        InputError: The model is missing, damaged or too new, or the device or back end cannot serve it.

    >>> load("runs/mine").predict(["Good soup"], ["soup"])[0].status
    'ok'
    """
    with as_python_warnings():
        model = Model.at(folder, backend, device, precision)
        predictor = Predictor(*model.load())
    predictor._name = model.name
    return predictor


def answer(
    network: "Network", tokenizer: Tokenizer, questions: Iterable[Question], batch_size: int
) -> Iterator[Prediction]:
    """At least one prediction for each question, in order. Only one chunk of mentions is held at a time."""
    task, most = network.task, CHUNK_BATCHES * max(BATCH_SIZE, batch_size)
    outcomes: list[tuple[Question, str | list[Example]]] = []
    encoded: list[Encoded] = []
    for question in questions:
        outcome = question.status or task.locate(question)
        if not isinstance(outcome, str):
            try:
                encoded += [task.encode_nearby(tokenizer, mention) for mention in outcome]
            except AspectTooLongError:
                outcome = "aspect_too_long"
        outcomes.append((question, outcome))
        if max(len(encoded), len(outcomes)) >= most:
            yield from _scored(network, outcomes, encoded, batch_size)
            outcomes, encoded = [], []
    yield from _scored(network, outcomes, encoded, batch_size)


def _scored(
    network: "Network", outcomes: list[tuple[Question, str | list[Example]]], encoded: list[Encoded], batch_size: int
) -> Iterator[Prediction]:
    from .inference.scoring import score  # Importing the package does not import torch.

    scores = iter(score(network, encoded, batch_size).tolist())
    for question, outcome in outcomes:
        if isinstance(outcome, str):
            yield Prediction(row=question.row, aspect=question.aspect, status=outcome)
        else:
            yield from (prediction_of(network, question, mention, next(scores)) for mention in outcome)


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


def prediction_of(network: "Network", question: Question, mention: Example, scores: list[float]) -> Prediction:
    task = network.task
    sentiment, by_label = task.decode(scores), dict(zip(task.sentiments, scores, strict=False))
    fields: dict[str, Any] = {
        "row": question.row,
        "aspect": question.aspect,
        "status": "ok",
        "start": mention.start,
        "end": mention.end,
        "sentiment": sentiment,
        **{f"score_{label}": by_label.get(label) for label in DEFAULT_LABELS},
    }
    if sentiment not in by_label:
        prediction = Prediction(row=question.row, aspect=question.aspect, status="not_discussed")
    elif task.sentiments == DEFAULT_LABELS:
        prediction = Prediction(**fields)
    else:
        prediction = OwnLabelsPrediction(**fields, label_scores=tuple(by_label.items()))
    if network.config.calibration:
        vars(prediction)["_confidence"] = confidence(network.config.calibration, scores)
    return prediction
