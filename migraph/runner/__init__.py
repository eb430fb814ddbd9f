"""An experiment, its configs, its search and its stored results."""
