"""A net's weights. A checkpoint or a seed goes in; arrays by name come out."""
