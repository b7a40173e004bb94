"""Runs the CPU kernels in another process: under sanitizers, or on an emulated processor."""
