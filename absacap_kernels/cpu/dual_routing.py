from ..core.description import Call, State
from . import native
from .routing import q_shape, sums_shape


def state(call: Call) -> State:
    sizes = call.sizes
    return {
        "sums": sums_shape(call),
        "mixtures": (call.options.iterations, sizes.B, sizes.J, sizes.H),  # each pass's Σ_i c_ij q_i
        "q": q_shape(call) if "w_in" in call.dtypes else None,
    }


forward = native.kernel("dual_routing_forward")
backward = native.kernel("dual_routing_backward")
