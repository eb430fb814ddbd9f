"""Attribute a prediction to nodes, edges and features, and plot the result."""
