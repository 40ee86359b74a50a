"""Engines hold the weights, gradients and optimizer, on one process or spread over many."""
