"""The zoo's nets against timm and Transformers, on random weights under the published names."""

import numpy as np
import pytest

import netc

torch = pytest.importorskip("torch")

# Each net's settings, timm's name for it, and timm's settings. They are smaller where a setting allows.
IMAGE_NETS = {
    "mobilenet_v2": ({}, "mobilenetv2_100", {}),
    "mobilenet_v3": ({}, "mobilenetv3_large_100", {}),
    "efficientnet_b0": ({}, "efficientnet_b0", {}),
    "densenet121": ({"depths": [2, 3, 2, 1]}, "densenet121", {"block_config": (2, 3, 2, 1)}),
    "convnext_tiny": (
        {"depths": [1, 2, 2, 1], "width": 8},
        "convnext_tiny",
        {"depths": (1, 2, 2, 1), "dims": (8, 16, 32, 64)},
    ),
    "vit_small": (
        {"size": 64, "depth": 2, "width": 48},
        "vit_small_patch16_224",
        {"img_size": 64, "depth": 2, "embed_dim": 48},
    ),
}


def randomized(model):
    """Norms, biases and gates start as constants, which would hide a mix-up between them."""
    torch.manual_seed(0)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.ndim == 1:
                parameter.uniform_(*((-0.3, 0.3) if name.endswith("bias") else (0.5, 1.5)))
            else:
                parameter.normal_(0, parameter[0].numel() ** -0.5)
    return model.eval()


def saved(model, folder):
    torch.save(model.state_dict(), folder / "model.pt")
    return folder / "model.pt"


def assert_close(found, expected):
    assert expected.std(0).mean() > 0.01, "the inputs must matter"
    np.testing.assert_allclose(found, expected.detach().numpy(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", IMAGE_NETS)
def test_an_image_net_matches_timm(name, tmp_path):
    timm = pytest.importorskip("timm")
    settings, architecture, timm_settings = IMAGE_NETS[name]
    model = randomized(timm.create_model(architecture, num_classes=7, **timm_settings))
    images = torch.rand(8, 3, 64, 64)
    mean, std = (torch.tensor(model.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    with torch.no_grad():
        # Statistics that fit the weights keep the signal alive through the depth.
        for module in model.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1
        model.train()((images - mean) / std)
        expected = model.eval()((images - mean) / std)
    net = netc.load(f"zoo:{name}", classes=7, **settings)
    assert_close(net.compile(saved(model, tmp_path)).run(image=images.numpy())["logits"], expected)


def test_minilm_gives_the_normalised_mean_of_each_padded_sentence(tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.BertConfig(
        vocab_size=50, hidden_size=24, num_hidden_layers=2, num_attention_heads=12, intermediate_size=96
    )
    model = randomized(transformers.BertModel(config))
    tokens, lengths = torch.randint(50, (3, 9)), torch.tensor([9, 1, 4])
    alone = [model(row[None, :n]).last_hidden_state.mean(1) for row, n in zip(tokens, lengths, strict=True)]
    compiled = netc.load("zoo:minilm", words=50, width=24, depth=2).compile(saved(model, tmp_path))
    found = compiled.run(tokens=tokens.numpy(), lengths=lengths.numpy())["sentence"]
    assert_close(found, torch.nn.functional.normalize(torch.cat(alone)))


def test_distilgpt2_matches_transformers(tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(vocab_size=50, n_embd=24, n_layer=2, bos_token_id=0, eos_token_id=0)
    model = randomized(transformers.GPT2LMHeadModel(config))
    tokens = torch.randint(50, (3, 9))
    model.save_pretrained(tmp_path / "published")
    for source in saved(model, tmp_path), tmp_path / "published":
        compiled = netc.load("zoo:distilgpt2", words=50, width=24, depth=2).compile(source)
        assert_close(compiled.run(tokens=tokens.numpy())["logits"], model(tokens).logits)
