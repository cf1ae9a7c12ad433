"""The interpreter. Takes a definition and its settings, and applies its layers to tensors in a build."""
