import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import netc

FORKING = """
import gc, os, signal, sys
import numpy as np
import netc

net = netc.load("zoo:lenet5")
images, labels = np.random.default_rng(0).random((64, 1, 28, 28)), np.arange(64) % 10
model, trainer = net.compile(target="cpu", threads=2), netc.Trainer(net, threads=2)

def results():
    outputs = [float(model.run(images[:count])["logits"].sum()) for count in (1, 64)]
    return outputs, trainer.step(image=images, label=labels)

results()
child = os.fork()
if child:
    assert os.waitpid(child, 0)[1] == 0
signal.alarm(60)
print(results())
del model
gc.collect()
"""


@pytest.mark.parametrize("target", ["portable", "cpu"])
def test_threads_share_a_model_that_has_threads_of_its_own(target):
    net = netc.load("zoo:lenet5")
    batches = [np.random.default_rng(i).random((1 + 21 * (i % 4), 1, 28, 28)) for i in range(64)]
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(net.compile(target=target, threads=2).run, batches))
    alone = net.compile(threads=1)
    for batch, outputs in zip(batches, together, strict=True):
        np.testing.assert_allclose(outputs["logits"], alone.run(batch)["logits"], atol=1e-5)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_process_runs_trains_and_ends():
    done = subprocess.run([sys.executable, "-c", FORKING], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    in_child, in_parent = done.stdout.splitlines()
    assert in_child == in_parent
