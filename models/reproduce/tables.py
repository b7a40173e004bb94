"""The data sets, the models and the published scores of each table."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ..configurations import choose_settings
from ..settings import Settings, override


@dataclass(frozen=True)
class DataSet:
    title: str
    task: str
    train: str  # Paths under --data
    dev: str | None
    test: str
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
}


@dataclass(frozen=True)
class Row:
    """`scores` has the row's data sets, each with its published accuracy or its target in percent, if any."""

    title: str
    model: str | None  # None for a row that is only quoted
    encoder: str  # vectors or transformer
    scores: Mapping[str, float | None]
    configuration: str = "default"
    changes: Mapping[str, Any] = field(default_factory=dict)

    @property
    def has_targets(self) -> bool:
        """ABASCap's own scores were not available, so its rows have the best of the models that it claims to beat."""
        return self.model == "abascap"

    def settings(self, data_set: DataSet) -> Settings:
        """With no development file, the papers' recipes hold sentences out. Ours fix the epochs, and train on all."""
        assert self.model
        name = self.configuration
        changes = {**({} if data_set.dev or name == "paper" else {"dev_fraction": 0.0}), **self.changes}
        if name == "paper" and self.model == "abascap" and data_set.domain:
            name = f"paper-{data_set.domain}"
        return override(choose_settings(self.model, self.encoder, data_set.task, [name]), changes, self.title)


def _scores(*scores: float | str | None) -> dict[str, float | None]:
    """In the order of DATA_SETS, where "" leaves one out."""
    return {name: score for name, score in zip(DATA_SETS, scores, strict=False) if not isinstance(score, str)}


# Published scores are Jiang et al. 2019's, but for the last two data sets, RAM, AEN, BERT-PT and BAT: those are
# second-hand.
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
    Row("BERT-PT", None, "transformer", _scores("", "", 84.95)),
    Row("BAT", None, "transformer", _scores("", "", 86.03)),
]
_GAIN_FROM_MARKERS = ("at-lstm", "atae-lstm", "bilstm-attn", "ian", "aoa", "abascap")


def _marked(row: Row, data_set: str) -> Row:
    return replace(row, scores={data_set: row.scores[data_set]}, changes={"markers": True})


def _abascap(title: str, configuration: str = "default", **changes: Any) -> Row:
    return Row(title, "abascap", "vectors", {"restaurants": None}, configuration, changes)


TABLES: dict[str, tuple[str, list[Row]]] = {
    "main": ("The two models, with their default settings", [*_MAIN]),
    "paper": (
        "The two models, with their papers' recipes",
        [Row(row.title, row.model, row.encoder, row.scores, "paper") for row in _MAIN],
    ),
    "comparison": ("The models that the papers compare with", _COMPARISON),
    "markers": (
        "With markers around the term",
        [
            *(_marked(row, "mams-atsa") for row in (*_COMPARISON, _ABASCAP) if row.model in _GAIN_FROM_MARKERS),
            _marked(_ABASCAP_BERT, "laptops"),
        ],
    ),
    "ablations": (
        "ABASCap-GloVe without each of its parts",
        [
            _abascap("Whole"),
            *(_abascap(f"w/o {part}", f"without-{part.lower()}") for part in ("Conv", "DMHSA", "LCM", "Capsule")),
        ],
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
