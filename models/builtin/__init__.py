"""The model named `builtin`: its weights, and the command that trains and measures it."""
