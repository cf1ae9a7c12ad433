"""Takes a net's graph and the lengths that it declares, and gives a graph that no padding can change.

Each sequence of a batch gets the results that it would get alone. `analysis` finds the padded axes of every
value, and `masking` rewrites the graph. What either does at one operation is in `rules`.
"""
