"""The hyperparameters of each model on each dataset, with one module for each type of task.

To find those of a config, open the module of its task, and look up its model family and then its
dataset in `PRESETS`. That one entry is complete: entries are never merged, and their order does not
matter. Without an entry, the module's `build_default_preset` applies.

A published model has its paper's hyperparameters where those are known, or Cora's where the paper
has none for a dataset. All other values were selected on validation scores.
"""
