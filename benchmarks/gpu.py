"""Times training steps and inference on a GPU, in netc and in eager PyTorch, and prints a Markdown table.

    python benchmarks/gpu.py [NET...] [--tf32]

It needs onnxruntime-gpu and a PyTorch built for CUDA. Both take each batch from the host and give the loss or
the outputs back to it, with TF32 off unless asked for. Each runs in a process of its own.
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from contenders import netc_setup, torch_setup

BATCHES = {"lenet5": 64, "lstm": 64, "resnet20": 128, "resnet50": 32}
_RATE = 1e-4
_SECONDS = 2.0


def netc_run(task, name, device, tf32):
    import netc

    net, [(inputs, targets)] = netc_setup(name, BATCHES[name])
    where = {"provider": device, "precision": "tf32" if tf32 else "fp32"}
    if task == "train":
        return partial(netc.Trainer(net, lr=_RATE, **where).step, inputs | targets)
    return partial(net.compile(target="cuda", **where).run, **inputs)


def torch_run(task, name, device, tf32):
    torch, module, [((x,), labels)] = torch_setup(name, BATCHES[name], 1, False)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = tf32
    module.to(device).train(task == "train")
    if task == "infer":
        return torch.inference_mode()(lambda: module(x.to(device)).cpu())
    optimizer = torch.optim.Adam(module.parameters(), _RATE, fused=True)

    def step():
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(module(x.to(device)), labels.to(device))
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def milliseconds(prepare, *arguments):
    from netc.runtime.backend.autotuner import median_time

    return 1000 * median_time(prepare(*arguments), _SECONDS)


def in_own_process(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(milliseconds, *arguments).result()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("nets", nargs="*", default=list(BATCHES), metavar="NET", help=", ".join(BATCHES))
    parser.add_argument("--provider", default="cuda")
    parser.add_argument("--tf32", action="store_true")
    args = parser.parse_args()
    print("| Net, batch | Task | netc, ms | PyTorch, ms | PyTorch / netc |\n|---|---|---|---|---|")
    for name in args.nets:
        for task in ("train", "infer"):
            ours, peer = (
                in_own_process(run, task, name, args.provider, args.tf32) for run in (netc_run, torch_run)
            )
            print(
                f"| {name}, {BATCHES[name]} | {task} | {ours:.2f} | {peer:.2f} | {peer / ours:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
