"""Hyperparameter search on validation scores."""
