"""Data sets. Files or arrays and a model's needs go in; checked examples in batches come out."""
