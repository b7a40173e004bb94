from . import native

forward = backward = native.kernel("squash")
