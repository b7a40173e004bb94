"""Running a trained network: scores, files of predictions and explanations."""
