"""netc: a compiler for neural networks.

    net = netc.load("zoo:lenet5", classes=10)
    model = net.compile()
    model.run(image=batch)["logits"]

Every command imports this file first, so each name is loaded only when it is used.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from netc.importing import import_onnx
    from netc.model import Model, ensemble, open_model
    from netc.net import Net, load, parse
    from netc.runtime.backend.mpi import joined
    from netc.spec.diagnostics.diagnostic import SpecError
    from netc.spec.support.errors import NetcError
    from netc.trainer import Trainer

__all__ = [
    "Model",
    "Net",
    "NetcError",
    "SpecError",
    "Trainer",
    "ensemble",
    "import_onnx",
    "joined",
    "load",
    "open_model",
    "parse",
]

_HOMES = {
    "Model": "model",
    "Net": "net",
    "NetcError": "spec.support.errors",
    "SpecError": "spec.diagnostics.diagnostic",
    "Trainer": "trainer",
    "ensemble": "model",
    "import_onnx": "importing",
    "joined": "runtime.backend.mpi",
    "load": "net",
    "open_model": "model",
    "parse": "net",
}


def __getattr__(name: str) -> object:
    if name == "__version__":
        from importlib.metadata import version

        return version("netc")
    if name not in _HOMES:
        raise AttributeError(f"module 'netc' has no attribute {name!r}")
    return getattr(import_module(f"netc.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
