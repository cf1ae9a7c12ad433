"""Times `netc check` on 1,000 specs against one ResNet-50, and the language server's answer to an edit.

    python benchmarks/tools.py [check] [lsp] [--repeats 5]

Each check is a whole process, the contestants take turns, and each figure is the median of its runs. No two
of the 1,000 files are alike. The server is driven by pygls's client over standard input and output.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

from startup import measure

from netc.spec.support.folders import zoo_folder

FILES = 1_000
EDITS = 30
KEYSTROKE_SECONDS = 0.1
SMALL = """\
net small(classes = {number}) {{
  input image: [N, 1, 28, 28]
  target label: int64[N]
  output logits = image
    -> conv({width}, 5, pad = 2) -> tanh -> avgpool(2)
    -> conv(16, 5) -> tanh -> avgpool(2)
    -> flatten -> dense(120) -> tanh -> dense(84) -> tanh
    -> dense(classes)
  loss [logits, label] -> cross_entropy
}}
"""
LARGE = 'import "zoo:resnet"\n\nnet large = resnet50(classes = {number})\n'


def time_checks(folder: Path, repeats: int) -> None:
    cases = {"one ResNet-50": "zoo:resnet50"}
    for name, template in {"LeNet-sized specs": SMALL, "ResNet-50s": LARGE}.items():
        (folder / name).mkdir()
        for number in range(FILES):
            (folder / name / f"{number}.net").write_text(
                template.format(number=number + 2, width=4 + number % 29)
            )
        cases[f"{FILES:,} {name}"] = str(folder / name)
    measure(["-m", "netc", "check", "zoo:resnet50"])
    runs = [[measure(["-m", "netc", "check", path])[0] for path in cases.values()] for _ in range(repeats)]
    medians = [statistics.median(seconds) for seconds in zip(*runs, strict=True)]
    print("| `netc check` of | Seconds | Times one ResNet-50 |\n|---|---|---|")
    for name, seconds in zip(cases, medians, strict=True):
        print(f"| {name} | {seconds:.2f} | {seconds / medians[0]:.1f} |")


def time_edits(folder: Path) -> None:
    sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
    from lsp_client import Editor

    family = (zoo_folder() / "resnet.net").read_text()
    others = tuple(f"net {name}(" for name in ("resnet18", "resnet34", "resnet101", "resnet152", "plain34"))
    alone = "\n".join(
        line for line in family.partition("# ResNet-20")[0].split("\n") if not line.startswith(others)
    )
    editor = Editor()
    print(
        "| Edited file | Diagnostics, median ms | Slowest ms | With all hints, median ms |\n|---|---|---|---|"
    )
    for number, (name, text) in enumerate({"ResNet-50": alone, "the zoo's seven ResNets": family}.items()):
        uri = (folder / f"edited{number}.net").as_uri()
        editor.type(uri, text)
        answers, with_hints = [], []
        for edit in range(EDITS):
            time.sleep(KEYSTROKE_SECONDS)
            start = time.perf_counter()
            diagnostics = editor.type(uri, text.replace("conv(64, 7", f"conv({65 + edit}, 7"))
            answers.append(1000 * (time.perf_counter() - start))
            assert editor.hints(uri) and not diagnostics
            with_hints.append(1000 * (time.perf_counter() - start))
        print(
            f"| {name} | {statistics.median(answers):.0f} | {max(answers):.0f} "
            f"| {statistics.median(with_hints):.0f} |"
        )
    editor.quit()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", default=["check", "lsp"], metavar="CASE")
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if "check" in args.cases:
            time_checks(Path(folder), args.repeats)
        if "lsp" in args.cases:
            time_edits(Path(folder))


if __name__ == "__main__":
    main()
