"""One training step. A batch goes in; the weights are updated in place, and the loss comes out."""
