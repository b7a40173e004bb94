"""Replaces a user's own routing layers by fused ones.

swap, examine            walks the model, and reports; decides about one layer
calls, sandbox           how each layer is called; running a user's code without leaving a trace
trials                   a layer's copy, in float64, with weights of our choice
shapes, search           the layouts that its sizes allow; what it computes
proof, steps             the trials that a formula must pass; whether the layer changes course at large sizes
layer, formula, layouts, curves and signature make up what is returned. Users' pickles name them.
"""

from .swap import fuse

__all__ = ["fuse"]
