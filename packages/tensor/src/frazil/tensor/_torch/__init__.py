"""Runs PyTorch's models: the lowering of ATen, and its two front doors."""
