"""Imports models of many families, and checks each against a plain session and with a training step.

    python benchmarks/imports.py FOLDER [NAME ...]

It covers timm's architectures below, the nine models that the onnx package ships, and all-MiniLM-L6-v2 from
the Hugging Face Hub. Exports are kept in FOLDER. It needs torch, timm, onnxscript and huggingface_hub.
"""

import argparse
import re
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx

import netc
from netc.runtime.backend.session import onnxruntime

# The importer was written with these at hand. A star marks an export by the dynamo exporter.
DEVELOPMENT = """
resnet50 vit_small_patch16_224* mobilenetv2_100* mobilenetv3_small_050 efficientnet_b0 densenet121
convnext_atto* swin_tiny_patch4_window7_224 regnety_002 mixer_s32_224 ghostnet_050 poolformer_s12
mobilevit_xxs resnest14d inception_v3 levit_128s pvt_v2_b0 xcit_nano_12_p16_224 nf_regnet_b0
edgenext_xx_small* coatnet_nano_rw_224*
"""
# These were chosen once it was finished.
HELD_OUT = """
cait_xxs24_224 dla34* dpn68 efficientformer_l1* fastvit_t8 focalnet_tiny_srf gcvit_xxtiny hrnet_w18_small
maxvit_pico_rw_256 nest_tiny pit_ti_224* repvgg_a0* rexnet_100 skresnet18* twins_svt_small visformer_tiny*
volo_d1_224* crossvit_tiny_240 eva02_tiny_patch14_224* mambaout_femto sequencer2d_s halonet26t*
coat_lite_tiny* efficientvit_b0
"""
TOLERANCE = 1e-4


def export(name: str, dynamo: bool, path: Path) -> None:
    """With random weights. Names of odd length get a symbolic batch, and the others a batch of 1."""
    import timm
    import torch

    torch.manual_seed(0)
    model = timm.create_model(name)
    images = torch.randn(4, *model.pretrained_cfg["input_size"])
    with torch.no_grad():
        # Fresh norms, biases and layer scales are all 0 or 1, and would hide whole branches.
        for key, weight in model.named_parameters():
            if weight.min() == weight.max():
                is_closed = weight.abs().max() < 1e-3 and not key.endswith("bias")
                weight += 0.05 * torch.randn_like(weight) + 0.3 * is_closed
        # Real statistics keep the signal from dying away with depth.
        for module in model.modules():
            if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
                module.momentum = 1.0
        model.train()(images)
        for key, statistic in model.named_buffers():
            if key.endswith("running_var"):
                statistic.add_(0.02).mul_(torch.empty_like(statistic).uniform_(1, 1.4))
    symbolic = len(name) % 2
    sizes = {"dynamic_shapes": [{0: "batch"}]} if dynamo else {"dynamic_axes": {"x": {0: "batch"}}}
    options = {"input_names": ["x"], **sizes} if symbolic else {}
    torch.onnx.export(model.eval(), (images[: 1 + symbolic],), path, dynamo=dynamo, verbose=False, **options)


def with_random_weights(light: Path, path: Path) -> None:
    """The onnx package's models fill each weight with one number, which leaves training no gradient."""
    model, random = onnx.load(light), np.random.default_rng(0)
    shapes = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    fillers = [node for node in model.graph.node if node.op_type == "ConstantOfShape"]
    kernels = {node.input[1] for node in model.graph.node if node.op_type in ("Conv", "Gemm", "Reshape")}
    for node in fillers:
        shape, name = shapes[node.input[0]], node.output[0]
        if len(shape) > 1 or name in kernels:
            values = random.standard_normal(shape, "float32") / np.sqrt(np.prod(shape[1:]))
        else:
            values = random.uniform(0.3, 0.6, shape)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values.astype("float32"), name))
        model.graph.node.remove(node)
    model.ir_version = 7
    onnx.save(model, path)


def model_files(folder: Path, wanted: list[str]) -> dict[str, Path]:
    files = {}
    for entry in (DEVELOPMENT + HELD_OUT).split():
        name, path = entry.rstrip("*"), folder / f"{entry.rstrip('*')}.onnx"
        if not wanted or name in wanted:
            if not path.exists():
                export(name, entry.endswith("*"), path)
            files[entry] = path
    for light in sorted((Path(onnx.__file__).parent / "backend/test/data/light").glob("*.onnx")):
        if not wanted or light.stem in wanted:
            if not (path := folder / light.name).exists():
                with_random_weights(light, path)
            files |= {f"{light.stem}, as shipped": light, f"{light.stem}, random weights": path}
    if not wanted or "minilm" in wanted:
        from huggingface_hub import hf_hub_download

        files["all-MiniLM-L6-v2"] = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    return files


def draw(values: dict, random: np.random.Generator) -> dict[str, np.ndarray]:
    arrays = {}
    for name, x in values.items():
        shape = [size if isinstance(size, int) else 9 if axis else 2 for axis, size in enumerate(x.shape)]
        high = 1000 if name in ("label", "input_ids") else 2
        arrays[name] = (
            random.normal(size=shape) if x.dtype == "float32" else random.integers(high, size=shape)
        )
    return {name: array.astype(values[name].dtype) for name, array in arrays.items()}


def check(path: Path, trains: bool) -> tuple[bool, str]:
    """Whether it passes, and the cells of its row."""
    with tempfile.TemporaryDirectory() as folder:
        files = netc.import_onnx(path, f"{folder}/model.net")
        net, random = netc.load(files.spec), np.random.default_rng(1)
        inputs, targets = draw(net.inputs, random), draw(net.targets, random)
        got = next(iter(net.compile(files.weights).run(**inputs).values()))
        session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
        names = [x.name for x in session.get_inputs()]
        feeds = [
            dict(zip(names, [x[i : i + 1] for x in inputs.values()], strict=True)) for i in range(len(got))
        ]
        expected = np.concatenate([session.run(None, feed)[0] for feed in feeds]).reshape(got.shape)
        del session
        difference = np.abs(got - expected).max() / max(1, np.abs(expected).max())
        cells = f"{files.spec.read_text().count(chr(10))} | {net.checked.batch or 1} | {difference:.0e} | "
        if not trains:
            return difference < TOLERANCE, cells
        # Clipping makes the step short, however large the gradient is. Dropout would change the loss too.
        files.spec.write_text(re.sub(r"-> dropout(\(.*?\))?", "", files.spec.read_text()))
        trainer = netc.Trainer(netc.load(files.spec), files.weights, "sgd", lr=1e-3, clip=1, weight_decay=0)
        before, after = (trainer.step(inputs | targets) for _ in range(2))
        return difference < TOLERANCE and after < before, f"{cells}{before:.4f} to {after:.4f}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    onnxruntime.set_default_logger_severity(3)
    args.folder.mkdir(parents=True, exist_ok=True)
    files, failures = model_files(args.folder, args.names), 0
    print("| Model | Lines | Batch | Difference | Loss | |\n|---|---|---|---|---|---|")
    for name, path in files.items():
        try:
            passed, cells = check(path, trains=not name.endswith("as shipped"))
        except netc.NetcError as error:
            passed, cells = False, f"| | | {' '.join(str(error).split())}"
        failures += not passed
        print(f"| {name} | {cells} | {'ok' if passed else 'FAILED'} |", flush=True)
    print(f"\n{len(files) - failures} of {len(files)} passed")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
