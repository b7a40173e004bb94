"""The data sets, the models and the published scores of each table."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from ..configurations import choose_settings
from ..settings import Settings, override


@dataclass(frozen=True)
class DataSet:
    title: str
    task: str
    train: str  # Paths under --data
    dev: str | None
    test: str | None  # None scores a fifth of the training sentences, which the seed chooses.
    domain: str | None = None  # For which Deng et al. give a window


_RESTAURANTS = "semeval14/Restaurants_Train_v2.xml", None, "semeval14/Restaurants_Test_Gold.xml"
DATA_SETS = {
    "mams-atsa": DataSet("MAMS ATSA", "atsa", "mams/atsa/train.xml", "mams/atsa/val.xml", "mams/atsa/test.xml"),
    "mams-acsa": DataSet("MAMS ACSA", "acsa", "mams/acsa/train.xml", "mams/acsa/val.xml", "mams/acsa/test.xml"),
    "restaurants": DataSet("Restaurants", "atsa", *_RESTAURANTS, "restaurants"),
    "restaurants-acsa": DataSet("Restaurants ACSA", "acsa", *_RESTAURANTS),
    "laptops": DataSet(
        "Laptops", "atsa", "semeval14/Laptop_Train_v2.xml", None, "semeval14/Laptops_Test_Gold.xml", "laptops"
    ),
    "twitter": DataSet("Twitter", "atsa", "twitter/train.raw", None, "twitter/test.raw", "twitter"),
    "restaurants-held-out": DataSet("Restaurants, held out", "atsa", _RESTAURANTS[0], None, None),
}


@dataclass(frozen=True)
class Row:
    """`scores` has the row's data sets, each with its published accuracy or its target in percent, if any."""

    title: str
    model: str
    encoder: Literal["vectors", "transformer", "minilm"]  # That of --glove, --bert or --minilm
    scores: Mapping[str, float | None]
    configuration: str = "default"
    changes: Mapping[str, Any] = field(default_factory=dict)
    learns_from: Literal["documents", "post_train"] | None = None  # How it reads the reviews of other_texts.py
    note: str = ""  # Printed under its table

    @property
    def has_targets(self) -> bool:
        """ABASCap's own scores were not available, so its rows have the best of the models that it claims to beat."""
        return self.model == "abascap"

    def settings(self, data_set: DataSet) -> Settings:
        """With no development file, the papers' recipes hold sentences out. Ours fix the epochs, and train on all."""
        name, kind = self.configuration, "vectors" if self.encoder == "vectors" else "transformer"
        changes = {**({} if data_set.dev or name == "paper" else {"dev_fraction": 0.0}), **self.changes}
        if name == "paper" and self.model == "abascap" and data_set.domain:
            name = f"paper-{data_set.domain}"
        return override(choose_settings(self.model, kind, data_set.task, [name]), changes, self.title)


def _scores(*scores: float | str | None) -> dict[str, float | None]:
    """In the order of DATA_SETS, where "" leaves one out."""
    return {name: score for name, score in zip(DATA_SETS, scores, strict=False) if not isinstance(score, str)}


# Published scores are Jiang et al. 2019's, but for Laptops, Twitter, RAM and AEN: those are second-hand.
_CAPSNET = Row("CapsNet", "capsnet", "vectors", _scores(79.78, 73.99, 80.79, 83.55, None))
_CAPSNET_BERT = Row("CapsNet-BERT", "capsnet", "transformer", _scores(83.39, 79.46, 85.93, 91.38, None))
_ABASCAP = Row("ABASCap-GloVe", "abascap", "vectors", _scores(None, "", 80.98, "", 74.49, 72.83))
_ABASCAP_BERT = Row("ABASCap-BERT", "abascap", "transformer", _scores("", "", 86.03, "", 79.93, 74.71))
_MAIN = (_CAPSNET, _CAPSNET_BERT, _ABASCAP, _ABASCAP_BERT)
_COMPARISON = [
    Row("TextCNN", "textcnn", "vectors", _scores(52.69, "", 75.93)),
    Row("LSTM", "lstm", "vectors", _scores(52.49, "", 75.55)),
    Row("TD-LSTM", "td-lstm", "vectors", _scores(74.60, "", 75.63)),
    Row("AT-LSTM", "at-lstm", "vectors", _scores(77.56, "", 76.20)),
    Row("ATAE-LSTM", "atae-lstm", "vectors", _scores(77.05, "", 77.20)),
    Row("BiLSTM+Attn", "bilstm-attn", "vectors", _scores(76.17, "", 77.36)),
    Row("IAN", "ian", "vectors", _scores(76.60, "", 78.60)),
    Row("AOA", "aoa", "vectors", _scores(77.26, "", 81.20)),
    Row("MemNet", "memnet", "vectors", _scores(64.57, "", 80.95)),
    Row("RAM", "ram", "vectors", _scores(None, "", 80.23)),
    Row("AEN-GloVe", "aen", "vectors", _scores(None, "", 80.98)),
    Row("BERT", "bert", "transformer", _scores(82.22, "", 84.46)),
]
_HELD_OUT = {"restaurants-held-out": None}
_BAT = {"adversarial": 5.0}  # As in its authors' code
# TransCap's scores are from its paper's Table 2. BERT-PT's and BAT's are second-hand.
_TRANSFER = [
    Row("TransCap alone", "transcap", "vectors", _scores("", "", 78.84, "", 72.65)),
    Row(
        "TransCap",
        "transcap",
        "vectors",
        _scores("", "", 79.55, "", 73.51),
        learns_from="documents",
        note="also learns from DMASTE's and MAMS's training texts, each labelled by rule with the majority of its "
        "opinions. Its paper had 30,000 rated reviews from each domain.",
    ),
    Row("BERT", "bert", "transformer", _scores("", "", 84.46, "", None)),
    Row(
        "BERT-PT",
        "bert",
        "transformer",
        _scores("", "", 84.95, "", 78.07),
        learns_from="post_train",
        note="reads those 1.5 MB of text once. Its paper had 1 GB on restaurants and 100 MB on laptops, and "
        "next-sentence and question-answering tasks too.",
    ),
    Row(
        "BAT",
        "bert",
        "transformer",
        _scores("", "", 86.03, "", 79.35),
        changes=_BAT,
        learns_from="post_train",
        note="starts from BERT-PT, as in its paper, so it lacks the same text.",
    ),
]
_GAIN_FROM_MARKERS = ("at-lstm", "atae-lstm", "bilstm-attn", "ian", "aoa", "abascap")


def _marked(row: Row, data_set: str) -> Row:
    return replace(row, scores={data_set: row.scores[data_set]}, changes={"markers": True})


def _abascap(title: str, configuration: str = "default", **changes: Any) -> Row:
    return Row(title, "abascap", "vectors", {"restaurants": None}, configuration, changes)


def _ablations() -> list[Row]:
    parts = ("Conv", "DMHSA", "LCM", "Capsule")
    return [_abascap("Whole"), *(_abascap(f"w/o {part}", f"without-{part.lower()}") for part in parts)]


def _aided(row: Row) -> list[Row]:
    plain = replace(row, title=row.title.replace("BERT", "MiniLM"), encoder="minilm", scores=_HELD_OUT)
    return [
        plain,
        *(
            replace(plain, title=f"{plain.title} adversarial={far:g}", changes={"adversarial": far})
            for far in (1.0, 5.0)
        ),
        replace(plain, title=f"{plain.title} post-trained", learns_from="post_train"),
    ]


TABLES: dict[str, tuple[str, list[Row]]] = {
    "main": ("The two models, with their default settings", [*_MAIN]),
    "paper": (
        "The two models, with their papers' recipes",
        [Row(row.title, row.model, row.encoder, row.scores, "paper") for row in _MAIN],
    ),
    "comparison": ("The models that the papers compare with", _COMPARISON),
    "transfer": ("The models that learn from other reviews too", _TRANSFER),
    "documents": (
        "TransCap with each weight of the documents, on held-out training sentences",
        [
            Row("No documents", "transcap", "vectors", _HELD_OUT),
            *(
                Row(
                    f"Weight {weight}",
                    "transcap",
                    "vectors",
                    _HELD_OUT,
                    changes={"document_weight": weight},
                    learns_from="documents",
                )
                for weight in (0.1, 0.5)
            ),
        ],
    ),
    "aids": (
        "Adversarial training and post-training, on held-out training sentences",
        [*_aided(_CAPSNET_BERT), *_aided(_ABASCAP_BERT)],
    ),
    "markers": (
        "With markers around the term",
        [
            *(_marked(row, "mams-atsa") for row in (*_COMPARISON, _ABASCAP) if row.model in _GAIN_FROM_MARKERS),
            _marked(_ABASCAP_BERT, "laptops"),
        ],
    ),
    "ablations": ("ABASCap-GloVe without each of its parts", _ablations()),
    "ablations-minilm": (
        "ABASCap on MiniLM without each of its parts",
        [replace(row, encoder="minilm") for row in _ablations()],
    ),
    "rules": (
        "ABASCap-GloVe with each routing rule",
        [_abascap(rule, rule=rule) for rule in ("abascap", "sabour", "unit")],
    ),
    "windows": ("ABASCap-GloVe with each window", [_abascap(str(window), window=window) for window in range(1, 11)]),
    "guide": (
        "Guided against dynamic routing",
        [
            Row("CapsNet", "capsnet", "vectors", _scores("", "", 80.79)),
            Row("CapsNet-DR", "capsnet-dr", "vectors", _scores("", "", 77.77)),
        ],
    ),
}
