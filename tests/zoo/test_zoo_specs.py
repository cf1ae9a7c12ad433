import math

import pytest

from netc.spec.loader import load, zoo_nets
from netc.spec.support.folders import zoo_folder

# From the papers' reference implementations, torchvision, timm and Transformers.
PARAMETERS = {
    "lenet5": 61_706,
    "lenet5_sigmoid": 61_706,
    "alexnet": 60_965_224,
    "vgg16": 138_357_544,
    "vgg19": 143_667_240,
    "resnet18": 11_689_512,
    "resnet34": 21_797_672,
    "resnet50": 25_557_032,
    "resnet101": 44_549_160,
    "resnet152": 60_192_808,
    "resnet20": 272_474,
    "googlenet": 6_998_552,
    "mobilenet_v2": 3_504_872,
    "mobilenet_v3": 5_483_032,
    "efficientnet_b0": 5_288_548,
    "densenet121": 7_978_856,
    "convnext_tiny": 28_589_128,
    "vit_small": 22_050_664,
    "distilgpt2": 81_912_576,
    # Without the 147,840 of the pooler.
    "minilm": 22_565_376,
}


def parameters(net):
    weights = [net.weight(name) for name in net.inference_weights]
    return sum(math.prod(weight.shape) for weight in weights if not weight.statistic)


@pytest.mark.parametrize("name", PARAMETERS)
def test_parameter_counts(name):
    assert parameters(load(f"zoo:{name}")) == PARAMETERS[name]


def test_every_net_is_sound_and_trainable():
    for name in zoo_nets():
        net = load(f"zoo:{name}")
        assert (net.warnings, net.batch, net.loss.shape) == ([], "N", ()), name


def test_the_plain_net_lacks_only_the_shortcuts():
    residual, plain = load("zoo:resnet34"), load("zoo:plain34")
    assert list(plain.weights) == [name for name in residual.weights if "downsample" not in name]
    assert all(step.title != "+" for step in plain.root.walk())


def test_the_names_are_those_of_published_checkpoints():
    resnet, vgg = load("zoo:resnet50").weights, load("zoo:vgg16").weights
    assert resnet["layer2.0.downsample.0.weight"].shape == (512, 256, 1, 1)
    assert {"conv1.weight", "bn1.running_var", "layer3.5.conv3.weight", "layer4.2.bn3.bias"} <= resnet.keys()
    layers = [f"features.{n}" for n in (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28)]
    layers += ["pre_logits.fc1", "pre_logits.fc2", "head.fc"]
    assert list(vgg) == [f"{layer}.{kind}" for layer in layers for kind in ("weight", "bias")]


def test_only_the_loss_uses_the_auxiliary_heads():
    net = load("zoo:googlenet")
    extra = {name.partition(".")[0] for name in net.weights.keys() - net.inference_weights}
    assert extra == {"auxiliary1", "auxiliary2"}


def test_the_files_are_short():
    for file in zoo_folder().glob("*.net"):
        most = {"resnet": 50, "sequences": 53}.get(file.stem, 35)
        assert len(file.read_text(encoding="utf-8").splitlines()) <= most, file.name


def test_the_zoo_is_formatted(cli):
    assert cli("fmt", "--check", zoo_folder()).status == 0


def test_a_family_is_named_by_its_file(cli):
    assert "7 nets" in cli("check", "zoo:resnet").err
    assert "choose one, as in zoo:vgg16" in cli("summary", "zoo:vgg").err
    assert "did you mean `resnet50`" in cli("check", "zoo:ResNet50").err
