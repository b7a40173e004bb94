"""From text to tokens, and from a term to its mentions."""
