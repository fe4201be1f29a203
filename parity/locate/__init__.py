"""Finds the layer at which an engine parts from TensorFlow, and what kind of fault it is."""
