"""Accuracy and F1, always over all of a task's labels."""

from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import mean
from typing import Any


def compute_metrics(labels: Sequence[str], true: Iterable[str], predicted: Iterable[str]) -> dict[str, Any]:
    """The report of `absacap evaluate --json`. A ratio with nothing to divide by is 0."""
    pairs = Counter(zip(true, predicted, strict=True))
    per_class = {}
    for label in labels:
        right = pairs[label, label]
        support, chosen = sum(pairs[label, other] for other in labels), sum(pairs[other, label] for other in labels)
        per_class[label] = {
            "precision": right / max(1, chosen),
            "recall": right / max(1, support),
            "f1": 2 * right / max(1, chosen + support),
            "support": support,
        }
    return {
        "examples": pairs.total(),
        "accuracy": sum(pairs[label, label] for label in labels) / max(1, pairs.total()),
        "macro_f1": mean(scores["f1"] for scores in per_class.values()),
        "per_class": per_class,
        "confusion": {label: {other: pairs[label, other] for other in labels} for label in labels},
    }


def format_metrics(metrics: dict[str, Any]) -> str:
    width = max(8, *map(len, metrics["per_class"]))
    names = " ".join(f"{name:>{width}}" for name in metrics["per_class"])
    lines = [
        f"{metrics['examples']} examples: accuracy {metrics['accuracy']:.2%}, macro-F1 {metrics['macro_f1']:.2%}",
        "",
        f"{'':{width}} {'precision':>9} {'recall':>7} {'F1':>7}   predicted as {names}",
    ]
    for label, scores in metrics["per_class"].items():
        counts = " ".join(f"{count:{width}}" for count in metrics["confusion"][label].values())
        ratios = f"{scores['precision']:9.1%} {scores['recall']:7.1%} {scores['f1']:7.1%}"
        lines.append(f"{label:{width}} {ratios}{'':16}{counts}")
    return "\n".join(lines)
