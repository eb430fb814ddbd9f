"""Named configs: datasets, models and their presets."""
