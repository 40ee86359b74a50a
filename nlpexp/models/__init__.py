"""Backbones, adapters and the kernels that make them fast."""
