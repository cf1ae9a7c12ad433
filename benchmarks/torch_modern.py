"""The modern set in PyTorch: from timm and Transformers where they have the net that the zoo follows."""

from functools import partial

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch_nets import Colors, conv_norm


def from_timm(architecture, **settings):
    import timm

    return nn.Sequential(Colors(), timm.create_model(architecture, **settings))


def double_conv(channels, width):
    relu = partial(nn.ReLU, inplace=True)
    return nn.Sequential(*conv_norm(channels, width, 3), relu(), *conv_norm(width, width, 3), relu())


class Level(nn.Module):
    """A level of a U-Net, with `below` more inside it."""

    def __init__(self, channels, width, below):
        super().__init__()
        inner = Level(width, 2 * width, below - 1) if below else double_conv(width, 2 * width)
        self.down, self.up = double_conv(channels, width), double_conv(2 * width, width)
        self.coarse = nn.Sequential(nn.MaxPool2d(2), inner, nn.ConvTranspose2d(2 * width, width, 2, 2))

    def forward(self, x):
        detail = self.down(x)
        return self.up(torch.cat([detail, self.coarse(detail)], 1))


class MiniLM(nn.Module):
    def __init__(self):
        from transformers import BertConfig, BertModel

        super().__init__()
        sizes = BertConfig(
            hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
        )
        self.bert = BertModel(sizes, add_pooling_layer=False)

    def forward(self, tokens, lengths):
        real = torch.arange(tokens.shape[1]) < lengths[:, None]
        states = self.bert(tokens, attention_mask=real).last_hidden_state
        return functional.normalize((states * real[..., None]).sum(1) / lengths[:, None])

    def loss(self, tokens, lengths, teacher):
        return functional.mse_loss(self(tokens, lengths), teacher)


class Tagger(nn.Module):
    """Packed sequences keep the padding out of the backward direction, and out of the arithmetic."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(10000, 64)
        self.cells = nn.LSTM(64, 128, batch_first=True, bidirectional=True)
        self.dense = nn.Linear(256, 17)

    def forward(self, tokens, lengths):
        packed = pack_padded_sequence(self.embedding(tokens), lengths, batch_first=True, enforce_sorted=False)
        return self.dense(pad_packed_sequence(self.cells(packed)[0], batch_first=True)[0])

    def loss(self, tokens, lengths, tags):
        return functional.cross_entropy(self(tokens, lengths).flatten(0, 1), tags.flatten(), ignore_index=-1)


NETS = {
    "mobilenet_v2": partial(from_timm, "mobilenetv2_100", drop_rate=0.2),
    "mobilenet_v3": partial(from_timm, "mobilenetv3_large_100", drop_rate=0.2),
    "efficientnet_b0": partial(from_timm, "efficientnet_b0", drop_rate=0.2),
    "densenet121": partial(from_timm, "densenet121"),
    "convnext_tiny": partial(from_timm, "convnext_tiny"),
    "vit_small": partial(from_timm, "vit_small_patch16_224"),
    "unet": lambda: nn.Sequential(Level(3, 32, 3), nn.Conv2d(32, 2, 1)),
    "minilm": MiniLM,
    "tagger": Tagger,
}
