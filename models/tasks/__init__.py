"""What a model is asked. A task holds the labels, and how examples are encoded, scores decoded and results measured."""

from collections.abc import Mapping
from typing import Any

from .base import Question, Task
from .sentiment import CategorySentiment, TermSentiment

TASKS: dict[str, type[Task]] = {task.name: task for task in (TermSentiment, CategorySentiment)}

__all__ = ["TASKS", "CategorySentiment", "Question", "Task", "TermSentiment", "task_from_config"]


def task_from_config(config: Mapping[str, Any]) -> Task:
    """The inverse of `Task.config`."""
    labels = [label for _, label in sorted(config["id2label"].items(), key=lambda pair: int(pair[0]))]
    return TASKS[config["task"]](labels, config["categories"] or (), bool(config.get("not_discussed")))
