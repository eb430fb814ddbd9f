"""The `Predictor` of each task, with its defaults, training and persistence."""
