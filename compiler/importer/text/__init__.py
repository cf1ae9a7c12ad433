"""From terms to the text of a spec: names for the weights, blocks and loops for what repeats."""
