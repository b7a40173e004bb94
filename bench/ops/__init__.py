"""What `python -m bench` runs: the cases, their baselines, and how each is checked and measured."""
