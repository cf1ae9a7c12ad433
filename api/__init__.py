"""netc: a compiler for neural networks."""
