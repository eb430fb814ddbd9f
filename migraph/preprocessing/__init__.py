"""Column and target encoders, splits and feature selection."""
