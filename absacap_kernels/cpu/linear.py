from . import native

forward = native.kernel("linear_forward")
backward = native.kernel("linear_backward")
