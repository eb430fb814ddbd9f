"""Smoothness measures of node features, the effect of activations on them, and their control."""

from migraph.smoothness.diagnosis import Diagnosis, diagnose, plot_diagnosis
from migraph.smoothness.eigenspace import Eigenspace, control_term, eigenspace
from migraph.smoothness.geometry import Sphere, shift_for, smoothness_range, sphere
from migraph.smoothness.measures import dirichlet_energy, distance, normalized
from migraph.smoothness.spectrum import layer_bound, second_eigenvalue

__all__ = [
    "Diagnosis",
    "Eigenspace",
    "Sphere",
    "control_term",
    "diagnose",
    "dirichlet_energy",
    "distance",
    "eigenspace",
    "layer_bound",
    "normalized",
    "plot_diagnosis",
    "second_eigenvalue",
    "shift_for",
    "smoothness_range",
    "sphere",
]
