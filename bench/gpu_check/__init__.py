"""`make gpu-check`: everything that needs a GPU, in one run with a deadline. It is not installed."""
