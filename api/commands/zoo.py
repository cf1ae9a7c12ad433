"""Lists the nets that ship with netc, or shows the file that defines one.

examples:
  netc zoo
  netc zoo resnet50 > resnet.net
"""

import argparse
from itertools import takewhile

from netc.spec.diagnostics.suggest import did_you_mean
from netc.spec.loader import zoo_nets
from netc.spec.support.errors import NetcError
from netc.spec.support.folders import zoo_folder
from netc.spec.syntax.ast import Definition


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("net", metavar="NET", nargs="?", help="the net or zoo file to show")


def run(args: argparse.Namespace) -> int:
    nets = zoo_nets()
    if args.net is None:
        usable = {f"zoo:{name}": net for name, net in nets.items() if not net.is_template}
        for name, net in usable.items():
            print(f"{name:{max(map(len, usable))}}  {_description(net)}".rstrip())
        return 0
    name = args.net.removeprefix("zoo:")
    files = {path.stem: path for path in zoo_folder().glob("*.net")}
    if name not in nets and name not in files:
        raise NetcError(f"the zoo has no `{name}`", did_you_mean(name, nets) or "`netc zoo` lists its nets")
    print(nets[name].span.source.text if name in nets else files[name].read_text("utf-8"), end="")
    return 0


def _description(net: Definition) -> str:
    """The first line of the comment above the net, or else of its file."""
    source = net.span.source
    above = reversed(source.lines[: source.position(net.span.start)[0] - 1])
    comment = list(takewhile(lambda line: line.startswith("#"), above))
    line = comment[-1] if comment else source.lines[0]
    return line.lstrip("# ") if line.startswith("#") else ""
