"""The losses. Each takes `[prediction, target]` and gives a mean, as a scalar."""
