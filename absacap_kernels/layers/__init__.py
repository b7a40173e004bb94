"""Fused forms of the sentiment models' ordinary layers. They serve `absacap_models`, and are not public."""

from ..core.modes import is_concrete
from .dropout import dropout
from .fusing import could_be_fused, is_fused
from .linear import linear
from .recurrence import recurrence

__all__ = ["could_be_fused", "dropout", "is_concrete", "is_fused", "linear", "recurrence"]
