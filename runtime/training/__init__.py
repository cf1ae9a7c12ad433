"""The training loop, its checkpoints, and evaluation."""
