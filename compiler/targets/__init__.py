"""Targets. A graph goes in; the form of it that runs best on one kind of device comes out.

`base.py` says what a target is. Each is imported only when it is asked for.
"""

TARGETS = {
    "portable": "netc.compiler.targets.portable:Portable",
    "cpu": "netc.compiler.targets.cpu.target:Cpu",
    "cuda": "netc.compiler.targets.cuda:Cuda",
}
