"""Transforms from net to net: augmentation, the split into backbone and head, and ensembles."""
