"""Specs that go past a limit, also by roundabout ways, and specs just below each.

The tests check them under lowered limits. `python tests/support/heavy_specs.py [WORD...]` uses the real
ones: it checks each spec in a process with 2 GB of address space, and prints the CPU time that it takes.
"""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from netc.spec.diagnostics import limits


def net(body, type="[N, 8]", before=""):
    return f"{before}\nnet n {{\ninput x: {type}\n{body}\n}}\n"


def chain(steps, type="[N, 8]", before=""):
    return net(f"output y = x -> {steps}", type, before)


def lines(count, line):
    """`line` for each number from 1, which it calls {n}; {m} is the one before."""
    return "\n".join(line.replace("{n}", str(n)).replace("{m}", str(n - 1)) for n in range(1, count + 1))


def forever(step):
    return f"for i in range({limits.LIST_LENGTH}) {{ for j in range(100) {{ {step} }} }}"


def using(bindings, step="relu", type="[N, 8]", before=""):
    return net(f"{bindings}\noutput y = x -> {step}", type, before)


def filled(start, piece, end=""):
    return start + piece * ((limits.FILE_BYTES - len(start + end)) // len(piece)) + end


def most_tokens(start, piece, tokens, end=""):
    return start + piece * (int(limits.TOKENS / tokens) - 60) + end


def past():
    """By title: what the message calls the limit, and a function that gives the text."""
    long, name, pad = limits.LIST_LENGTH, "a" * limits.TOKEN_LENGTH, "[N, 3, H, W]"
    cell = "block c { input x input a output x output a }"
    return {
        "file size": ("4 MiB", lambda: filled("", "#", "") + "#"),
        "4 MiB of sums": ("tokens", lambda: filled("const a = 1", "+1")),
        "4 MiB of brackets": ("tokens", lambda: filled("const a = ", "(")),
        "a long name": ("length of this name", lambda: filled("const ", "a", " = 1")),
        "a long number": ("length of this name", lambda: filled("const a = ", "1")),
        "a long string": ("length of this name", lambda: filled('const a = "', "a", '"')),
        "parentheses": ("nesting", lambda: f"const a = {'(' * 101}1{')' * 101}"),
        "signs": ("nesting", lambda: most_tokens("const a = ", "- ", 1, "1")),
        "powers": ("nesting", lambda: most_tokens("const a = 1", "**1", 3)),
        "indices": ("nesting", lambda: most_tokens("const a = b", "[0]", 3)),
        "else if": ("nesting", lambda: most_tokens("const a = ", "if true { 1 } else ", 6, "{ 1 }")),
        "a written list": ("length of this list", lambda: most_tokens("const a = [", "1,", 2, "]")),
        "a range": ("length of this list", lambda: using(f"a = range({long + 1})")),
        "a repeated list": ("length of this list", lambda: using("a = [1] * 2 ** 62")),
        "a doubled list": (
            "length of this list",
            lambda: using("a0 = [1]\n" + lines(60, "a{n} = a{m} + a{m}")),
        ),
        "doubled outputs": (
            "length of this list",
            lambda: using(
                "a0 = [x]\n" + lines(60, "a{n} = x -> b(a{m})"),
                before="block b(l) { input x output l output l }",
            ),
        ),
        "a deep list": ("nesting", lambda: using("a0 = [1]\n" + lines(long // 2, "a{n} = [a{m}]"))),
        "parts": ("length of this list", lambda: chain("split(2 ** 40)", "[N, 2 ** 40]")),
        "calls": (
            "depth of calls",
            lambda: chain("b100", before="block b0 = relu\n" + lines(100, "block b{n} = b{m}")),
        ),
        "constants": (
            "depth of calls",
            lambda: using("a = c200", before="const c0 = 1\n" + lines(200, "const c{n} = c{m}")),
        ),
        "deep bindings": (
            "nesting of layers",
            lambda: using("f0 = relu\n" + lines(3000, "f{n} = f{m} -> relu"), "f3000"),
        ),
        "deep scans": (
            "depth of calls",
            lambda: chain(
                "b200",
                "[N, T]",
                "block b0 = relu\n"
                + lines(
                    200,
                    "block b{n} { input x output x -> reshape([N, 1, 1]) }".replace(
                        "x -> reshape([N, 1, 1])",
                        "x -> expect([B, _]) -> reshape([B, 1, -1]) -> scan(b{m}, []) -> flatten",
                    ),
                ),
            ),
        ),
        "loops": ("steps", lambda: chain(forever("if false { relu }"))),
        "deep loops": ("steps", lambda: chain("for a in [1, 2] { " * 95 + "relu" + " }" * 95)),
        "doubled layers": (
            "steps",
            lambda: using("f0 = identity\n" + lines(60, "f{n} = f{m} -> f{m}"), "f60"),
        ),
        "doubled blocks": (
            "steps",
            lambda: chain("b60", before="block b0 = identity\n" + lines(60, "block b{n} = b{m} -> b{m}")),
        ),
        "doubled fan-outs": (
            "steps",
            lambda: using("f0 = [identity]\n" + lines(60, "f{n} = [f{m}, f{m}]"), "f60"),
        ),
        "doubled comparisons": (
            "steps",
            lambda: using("a0 = [1]\n" + lines(60, "a{n} = [a{m}, a{m}]") + "\nb = a60 == a60"),
        ),
        "many lists": ("steps", lambda: using(lines(2000, f"a{{n}} = enumerate(range({long}))"))),
        "many maxima": ("steps", lambda: using(f"a = range({long})\n" + lines(2000, "b{n} = max(a)"))),
        "wide inputs": (
            "steps",
            lambda: net(
                f"output y = [x] * {long} -> identity".replace(f"[x] * {long}", f"([x] * {long})")
                + " -> identity" * 1000
            ),
        ),
        "wide settings": ("steps", lambda: using(f"a = [[1] * {long}] * {long}", "scan(c, a)", before=cell)),
        "many nets": (
            "steps",
            lambda: (
                chain(f"for i in range({long}) {{ if false {{ relu }} }}") + lines(10_000, "net m{n} = n")
            ),
        ),
        "long paths": (
            "steps",
            lambda: using(
                "f0 = " + f"for i in range({long}) {{ identity }}\n" + lines(400, f"f{{n}} = {name}: f{{m}}"),
                "f400",
            ),
        ),
        "a long weight's name": ("weight's name", lambda: chain(f"{name}: (" * 5 + "dense(8)" + ")" * 5)),
        "many tokens, then loops": (
            "steps",
            lambda: most_tokens(
                "const a = 1", "+1", 2, chain("for i in range(9) { " * 9 + "relu" + " }" * 9)
            ),
        ),
        "activations": (
            "steps|nodes",
            lambda: using("f0 = relu\n" + lines(60, "f{n} = f{m} -> f{m}"), "f60"),
        ),
        "dense layers": ("steps|nodes", lambda: chain(f"for i in range({long}) {{ dense(8) -> dense(8) }}")),
        "convolutions": (
            "steps|nodes",
            lambda: chain(f"for i in range({long}) {{ f -> f }}", pad, 'const f = conv(3, 3, pad = "same")'),
        ),
        "attention": (
            "steps|nodes",
            lambda: chain(f"for i in range({long}) {{ attention(2) }}", "[N, T, 8]"),
        ),
        "noise": ("steps|nodes", lambda: chain(f"for i in range({long}) {{ random_normal }}")),
        "lstms": ("steps|nodes", lambda: chain(f"for i in range({long}) {{ lstm(4, true) }}", "[N, T, 8]")),
        "scans": (
            "steps|nodes",
            lambda: chain(f"for i in range({long}) {{ scan(c, [1]) }}", "[N, T, 8]", cell),
        ),
        "growing sizes": (
            "steps|nodes",
            lambda: chain(f"for i in range({long}) {{ conv(3, 1, pad = 1) }}", pad),
        ),
        "an unrolled lstm": ("nodes", lambda: chain("lstm(8, unroll = true)", "[N, 10 ** 9, 8]")),
        "an unrolled scan": ("nodes", lambda: chain("scan(c, [8], unroll = true)", "[N, 10 ** 9, 8]", cell)),
        "ranges": (
            "steps",
            lambda: net(
                "a0 = x\n"
                + lines(40, "a{n} = [a{m} + 1, a{m} + 2 ** {n}] -> concat(0)")
                + "\noutput y = a40 -> one_hot(2)",
                "int64[N, 8]",
            ),
        ),
        "an integer": ("integer", lambda: f"const a = {2**63}"),
        "a tower of powers": ("integer", lambda: using("a = 9 ** 9 ** 9")),
        "squares": ("integer", lambda: using("a0 = 3\n" + lines(60, "a{n} = a{m} * a{m}"))),
        "a float": ("finite", lambda: using("a = 1e308 * 10")),
        "a rounded float": ("integer", lambda: using("a = int(1e300)")),
        "elements": ("elements", lambda: chain("dense(2 ** 62)")),
        "rank": ("rank", lambda: chain("one_hot(2)", "int64[1, 1, 1, 1, 1, 1, 1, 1]")),
        "terms": ("terms", lambda: using("a = (A + B + C + D + E + 1) ** 12", type="[A, B, C, D, E]")),
        "nested divisions": (
            "terms",
            lambda: using("a0 = H\n" + lines(60, "a{n} = a{m} // 3 * 2 + a{m} // 2"), type=pad),
        ),
        "symbolic powers": (
            "this size",
            lambda: using("a0 = H\n" + lines(60, "a{n} = a{m} * a{m}"), type=pad),
        ),
        "symbolic divisions": (
            "steps",
            lambda: using(
                "a = (H + W + N + 1) ** 7\nb = a * a\n" + lines(5000, "c{n} = (b + {n} * a) // a"), type=pad
            ),
        ),
        "long symbols": (
            "steps",
            lambda: using(
                f"a = (A{name[2:]} + B{name[2:]}) ** 50\n" + lines(5000, "b{n} = a + {n} == a + {n}"),
                type=f"[A{name[2:]}, B{name[2:]}]",
            ),
        ),
        "unknown names": ("errors", lambda: lines(limits.TOKENS // 6, "const a{n} = b{n}")),
        "wrong shapes": (
            "errors",
            lambda: using(
                "a0 = x\n"
                + lines(long // 5, "a{n} = a{m} -> relu\nb{n} = a{n} + (x -> maxpool(64) -> upsample(64))"),
                type=pad,
            ),
        ),
    }


def below():
    """By title, a function that gives the text of a sound spec."""
    long = limits.LIST_LENGTH
    nested = "1"
    for _ in range(99):
        nested = f"false or true and 1 < 1 + 1 * if {nested} == 1 {{ 1 }} else {{ 1 }}".replace(
            f"{nested} == 1", nested if nested != "1" else "true"
        )
    return {
        "file size": lambda: filled(chain("relu"), "# a comment\n"),
        "tokens": lambda: lines(limits.TOKENS // 4 - 10, "const a{n}=1") + chain("relu"),
        "nesting": lambda: using(f"a = {nested}"),
        "calls": lambda: chain(
            "b98",
            before="block b0 = relu\n" + lines(98, f"block b{{n}} = {'(' * 99}b{{m}}{')' * 99} -> relu"),
        ),
        "deep bindings": lambda: using("f0 = relu\n" + lines(1200, "f{n} = f{m} -> relu"), "f1200"),
        "a list": lambda: using(f"a = [{'1,' * long}]\nb = range({long})"),
        "a long chain": lambda: chain("relu" + " -> relu" * long),
        "a wide concat": lambda: net(f"output y = ([x] * {long}) -> concat"),
        "steps": lambda: chain(f"for i in range({long}) {{ for j in [1, 2] {{ if false {{ relu }} }} }}"),
        "nodes": lambda: chain("lstm(8, unroll = true)", f"[N, {limits.GRAPH_NODES // 16 - 10}, 8]"),
        "many warnings": lambda: using(lines(long // 5, "a{n} = x -> relu").replace("\n", " ")),
        "numbers and rank": lambda: using(
            f"a = {2**63 - 1}\nb = 1.7e308", type="[1, 1, 1, 1, 1, 1, 2 ** 31, 2 ** 31]"
        ),
        "terms": lambda: using("a = (H + W + N + 1) ** 16", type="[N, H, W]"),
    }


def _measure(title, text):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "spec.net").write_text(text, encoding="utf-8")
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        done = subprocess.run(
            [sys.executable, "-c", _CHECK, "check", "spec.net", "--format", "concise"],
            cwd=folder,
            capture_output=True,
            text=True,
        )
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    last = (done.stdout or done.stderr).strip().rpartition("\n")[2]
    print(f"{title:30}{seconds:5.1f} s  status {done.returncode}  {last[:110]}", flush=True)


_CHECK = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
from netc.cli import main
sys.exit(main())
"""

if __name__ == "__main__":
    specs = {f"past: {title}": make for title, (_, make) in past().items()}
    for title, make in (specs | {f"below: {title}": make for title, make in below().items()}).items():
        if not sys.argv[1:] or any(word in title for word in sys.argv[1:]):
            _measure(title, make())
