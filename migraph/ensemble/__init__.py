"""Stages that are fitted after the network, and combined with its outputs."""
