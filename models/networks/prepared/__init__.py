"""Parts of a network, prepared once for prediction on the CPU."""

from .any_encoder import states_of
from .encoder import PreparedEncoder, why_unprepared
from .heads import PreparedHeads

__all__ = ["PreparedEncoder", "PreparedHeads", "states_of", "why_unprepared"]
