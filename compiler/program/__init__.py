"""Training programs. A checked net, an optimizer and a target go in; lowered graphs come out, with the buffer
that each of their inputs and outputs is bound to. The runtime only allocates, binds and runs them.
"""
