"""Specs that several tests of the tools share."""


def net(*statements, input="[N, 8]"):
    return "".join(["net small {\n", f"  input x: {input}\n", *[f"  {line}\n" for line in statements], "}\n"])


GOOD = net("output y = x -> dense(4)")
FAULTY = net("output y = x -> linear(4)")
WARNED = net("h = x -> dense(2)", "output y = x -> dense(4)")
