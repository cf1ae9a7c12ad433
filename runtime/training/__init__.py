"""Training runs. A net, data and options go in; trained weights, metrics and checkpoints come out."""
