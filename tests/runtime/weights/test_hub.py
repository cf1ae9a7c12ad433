"""The Hub's client against a local stand-in, and published weights where the real Hub is in reach."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save

from netc.runtime.schema.preprocessing import Preprocessing

COMMIT = "a" * 40
CONFIG = {
    "label_names": ["no", "yes"],
    "pretrained_cfg": {"input_size": [3, 40, 48], "crop_pct": 0.9, "interpolation": "bicubic"},
}
ARRAYS = {"fc.weight": np.ones((2, 3), "f4"), "fc.bias": np.array([3, 4], "f4")}
WEIGHTS = save(ARRAYS)
SHARDS = {name: f"model-0000{i}-of-00002.safetensors" for i, name in enumerate(ARRAYS, 1)}
FILES = {
    ("me/full", "model.safetensors"): WEIGHTS,
    ("me/full", "config.json"): json.dumps(CONFIG).encode(),
    ("me/bare", "model.safetensors"): WEIGHTS,
    ("me/old", "pytorch_model.bin"): b"PK",
    ("me/keras", "tf_model.h5"): b"HDF",
    ("me/split", "model.safetensors.index.json"): json.dumps({"weight_map": SHARDS}).encode(),
    **{("me/split", file): save({name: ARRAYS[name]}) for name, file in SHARDS.items()},
    ("me/split", "config.json"): b'{"id2label": {"0": "a", "1": "b"}}',
    ("me/split", "preprocessor_config.json"): b'{"size": {"height": 8, "width": 9}}',
}
# The client reads its settings on import, so it runs in a process of its own.
CLIENT = """
import json, sys, netc
from netc.runtime.weights.loading import compare_header, load_weights
net = netc.parse("net n { input x: [N, 3, H, W] output y = x -> global_avgpool -> fc: dense(2) }").checked
for source in sys.argv[1:]:
    try:
        if source.startswith("?"):
            print(json.dumps(compare_header(net, source[1:]).fits))
        else:
            weights = load_weights(net, source)
            about = weights.metadata
            print(json.dumps([weights["fc.bias"].tolist(), about.labels, str(about.preprocessing)]))
    except netc.NetcError as error:
        print(json.dumps(str(error)))
"""


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.seen.append((self.command, self.path, self.headers))
        repo, _, rest = self.path[1:].partition("/resolve/")
        data = FILES.get((repo, rest.partition("/")[2]))
        known = any(repo == name for name, _ in FILES)
        self.send_response(200 if data else 404)
        if not data:
            self.send_header("X-Error-Code", "EntryNotFound" if known else "RepoNotFound")
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha256(data or b"").hexdigest())
        self.send_header("Content-Length", str(len(data or b"")))
        self.end_headers()
        return data or b""

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *args):
        pass


def ask(server, home, *sources):
    env = {name: value for name, value in os.environ.items() if not name.upper().endswith("_PROXY")}
    env = {name: value for name, value in env.items() if not name.startswith(("HF_", "HUGGING"))}
    env |= {"HF_HOME": str(home), "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
    done = subprocess.run([sys.executable, "-c", CLIENT, *sources], env=env, capture_output=True, check=True)
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_the_hub_and_then_its_cache(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.seen = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        names = ["?hf:me/full", "hf:me/full", "hf:me/bare", "hf:me/old", "hf:me/typo", "hf:resnet"]
        names += ["hf:me/keras", "?hf:me/split", "hf:me/split", f"hf:me/split/{SHARDS['fc.weight']}"]
        fits, full, bare, old, typo, malformed, keras, split_fits, split, shard = ask(
            server, tmp_path, *names
        )
        server.shutdown()
    assert fits is True and "Range" in next(h for verb, _, h in server.seen if verb == "GET")
    assert full == [[3, 4], ["no", "yes"], str(Preprocessing((40, 48), 3, 0.9, "bicubic"))]
    assert bare == [[3, 4], None, str(Preprocessing())]
    assert "pytorch_model.bin is cut short" in old
    assert "me/keras has no model.safetensors or pytorch_model.bin" in keras
    assert split_fits is True
    assert split == shard == [[3, 4], ["a", "b"], str(Preprocessing((8, 9), crop_mode="squash"))]
    assert "has no me/typo" in typo
    assert "is not hf:OWNER/REPO" in malformed
    assert all("/resolve/" in path and "torch" not in h["User-Agent"] for _, path, h in server.seen)

    *cached, other = ask(
        server, tmp_path, "hf:me/full", "hf:me/bare", "?hf:me/full", "hf:me/split", "hf:me/other"
    )
    assert cached == [full, bare, True, split]
    assert "cannot reach the Hugging Face Hub for hf:me/other" in other


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_published_weights_see_a_cat(cli, name):
    photo = Path(pytest.importorskip("skimage").__file__).parent / "data" / "chelsea.png"
    result = cli("run", f"zoo:{name}", "--weights", f"hf:timm/{name}.a1_in1k", photo, "--format", "json")
    if "Hugging Face Hub" in result.err:
        pytest.skip("the Hub is out of reach")
    [found] = json.loads(result.out)
    assert found["top"][0]["index"] in range(281, 286) and "cat" in found["top"][0]["label"]
    assert "untrained" not in result.err
