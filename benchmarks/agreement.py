"""Compares the zoo's nets on their published checkpoints with timm and Transformers.

    python benchmarks/agreement.py PHOTOS [NET ...]

For an image net, `netc run` and timm's own pipeline each read every photo in the folder PHOTOS. It prints how
often their likeliest classes agree, and the largest difference of their logits on timm's first 16 tensors.
If each photo is named after its ImageNet class index, it prints the accuracy of both too.
For a text net, it prints the largest difference on a padded batch of sentences, and how far each side is
from Transformers in float64.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import netc

IMAGE_NETS = {
    "resnet18": "resnet18.a1_in1k",
    "resnet50": "resnet50.a1_in1k",
    "mobilenet_v2": "mobilenetv2_100.ra_in1k",
    "mobilenet_v3": "mobilenetv3_large_100.ra_in1k",
    "efficientnet_b0": "efficientnet_b0.ra_in1k",
    "densenet121": "densenet121.tv_in1k",
    "convnext_tiny": "convnext_tiny.fb_in1k",
    "vit_small": "vit_small_patch16_224.augreg_in21k_ft_in1k",
}
TEXT_NETS = {"minilm": "sentence-transformers/all-MiniLM-L6-v2", "distilgpt2": "distilbert/distilgpt2"}
SENTENCES = [
    "Yes.",
    "The ferry leaves at noon.",
    "A compiler checks every shape before it writes the file, so most mistakes cost no training time at all.",
    "Rain is expected in the north on Tuesday, and snow above 900 metres.",
]
BATCH = 16


def compare_images(name, folder, threads):
    import timm

    source = f"hf:timm/{IMAGE_NETS[name]}"
    command = [
        "run",
        f"zoo:{name}",
        folder,
        "--weights",
        source,
        "--format",
        "json",
        "--threads",
        str(threads),
    ]
    found = json.loads(subprocess.check_output([sys.executable, "-m", "netc", *command]))
    photos, ours = [Path(row["file"]) for row in found], np.array([row["top"][0]["index"] for row in found])

    model = timm.create_model(IMAGE_NETS[name], pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))

    def tensors(start):
        return torch.stack(
            [transform(Image.open(path).convert("RGB")) for path in photos[start : start + BATCH]]
        )

    logits = torch.cat([model(tensors(start)) for start in range(0, len(photos), BATCH)]).numpy()
    mean, std = (torch.tensor(model.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    compiled = netc.load(f"zoo:{name}").compile(source, threads=threads)
    first = compiled.run(image=(tensors(0) * std + mean).numpy())["logits"]

    theirs = logits.argmax(1)
    figures = f"{(ours == theirs).sum()} of {len(photos)} agree"
    figures += f", logits within {np.abs(first - logits[:BATCH]).max():.1e}"
    if all(path.stem.isdecimal() for path in photos):
        truth = np.array([int(path.stem) for path in photos])
        figures += f", top-1 {(ours == truth).mean():.1%} (timm: {(theirs == truth).mean():.1%})"
    return figures


def compare_text(name, threads):
    from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

    repository = TEXT_NETS[name]
    tokenizer = AutoTokenizer.from_pretrained(repository)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    batch = tokenizer(SENTENCES, padding=True, return_tensors="pt")
    tokens, mask = batch["input_ids"].numpy(), batch["attention_mask"].bool()
    compiled = netc.load(f"zoo:{name}").compile(f"hf:{repository}", threads=threads)
    if name == "minilm":
        model = AutoModel.from_pretrained(repository)
        found = compiled.run(tokens=tokens, lengths=mask.sum(1).numpy())["sentence"]
    else:
        model = AutoModelForCausalLM.from_pretrained(repository)
        found = compiled.run(tokens=tokens)["logits"][mask.numpy()]

    def expected():
        if name == "minilm":
            # What sentence-transformers does with this model.
            sums = (model(**batch).last_hidden_state * mask[..., None]).sum(1)
            return torch.nn.functional.normalize(sums).numpy()
        return model(**batch).logits[mask].numpy()

    single = expected()
    model.double()
    double = expected()
    return (
        f"within {np.abs(found - single).max():.1e}, of values up to {np.abs(single).max():.3g}; "
        f"from float64 {np.abs(found - double).max():.1e} (Transformers: {np.abs(single - double).max():.1e})"
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("photos", metavar="PHOTOS")
    parser.add_argument("nets", metavar="NET", nargs="*", default=[*IMAGE_NETS, *TEXT_NETS])
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    args = parser.parse_args()
    if unknown := set(args.nets) - {*IMAGE_NETS, *TEXT_NETS}:
        parser.error(f"no published checkpoint is listed for {min(unknown)}")
    torch.set_num_threads(args.threads)
    torch.set_grad_enabled(False)
    for name in args.nets:
        if name in IMAGE_NETS:
            print(f"{name:16}", compare_images(name, args.photos, args.threads), flush=True)
        else:
            print(f"{name:16}", compare_text(name, args.threads), flush=True)


if __name__ == "__main__":
    main()
