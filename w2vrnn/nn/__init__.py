"""Cells, layers, losses, optimisers and the training loop."""
