import pytest
from absacap_models.tasks.metrics import compute_metrics


def test_metrics_cover_a_class_that_never_occurs():
    metrics = compute_metrics(
        ("negative", "neutral", "positive"),
        ["positive"] * 3 + ["negative"],
        ["positive", "positive", "negative", "negative"],
    )
    assert (metrics["examples"], metrics["accuracy"]) == (4, 0.75)
    assert metrics["macro_f1"] == pytest.approx((2 / 3 + 0 + 4 / 5) / 3)
    assert metrics["per_class"]["negative"] == pytest.approx({"precision": 0.5, "recall": 1, "f1": 2 / 3, "support": 1})
    assert metrics["confusion"]["positive"] == {"negative": 1, "neutral": 0, "positive": 2}
