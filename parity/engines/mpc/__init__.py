"""Turns a TensorFlow graph into a program for MP-SPDZ."""
