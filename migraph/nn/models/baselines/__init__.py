"""Baseline models from the literature."""
