from . import native

forward = native.kernel("dropout")
