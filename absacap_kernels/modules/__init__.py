"""Capsule layers beside `CapsuleRouting`, one to a file. `absacap_kernels.nn` offers them all."""
