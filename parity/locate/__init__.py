"""Finds the layer at which an engine parts from the reference, and what kind of fault it is."""
