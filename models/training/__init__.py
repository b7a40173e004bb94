"""From labelled examples and a pretrained encoder to a saved model."""
