"""The benchmarks' networks in PyTorch, written as their users would write them."""

from functools import partial

import torch
from torch import nn
from torch.nn import functional


class Colors(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1), persistent=False)

    def forward(self, x):
        return (x - self.mean) / self.std


def head(width, classes):
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes)]


def mlp(*widths):
    layers = [f for a, b in zip(widths, widths[1:], strict=False) for f in (nn.Linear(a, b), nn.ReLU())]  # noqa: RUF007
    return nn.Sequential(*layers[:-1])


def lenet5():
    features = [
        nn.Conv2d(1, 6, 5, padding=2),
        nn.Tanh(),
        nn.AvgPool2d(2),
        nn.Conv2d(6, 16, 5),
        nn.Tanh(),
        nn.AvgPool2d(2),
    ]
    dense = [nn.Linear(400, 120), nn.Tanh(), nn.Linear(120, 84), nn.Tanh(), nn.Linear(84, 10)]
    return nn.Sequential(*features, nn.Flatten(), *dense)


def vgg_stages(channels, stages):
    layers = []
    for depth, width in stages:
        for _ in range(depth):
            layers += [nn.Conv2d(channels, width, 3, padding=1), nn.ReLU(inplace=True)]
            nn.init.kaiming_normal_(layers[-2].weight)
            channels = width
        layers.append(nn.MaxPool2d(2))
    return layers


def vgg16():
    features = vgg_stages(3, [(2, 64), (2, 128), (3, 256), (3, 512), (3, 512)])
    hidden = [
        f for width in (25088, 4096) for f in (nn.Linear(width, 4096), nn.ReLU(inplace=True), nn.Dropout())
    ]
    return nn.Sequential(Colors(), *features, nn.Flatten(), *hidden, nn.Linear(4096, 1000))


def conv_norm(channels, width, kernel, stride=1, groups=1):
    return [
        nn.Conv2d(channels, width, kernel, stride, kernel // 2, groups=groups, bias=False),
        nn.BatchNorm2d(width),
    ]


class Residual(nn.Module):
    def __init__(self, channels, width, stride, bottleneck):
        super().__init__()
        relu = partial(nn.ReLU, inplace=True)
        self.width = 4 * width if bottleneck else width
        if bottleneck:
            path = [*conv_norm(channels, width, 1), relu(), *conv_norm(width, width, 3, stride), relu()]
            path += conv_norm(width, self.width, 1)
        else:
            path = [*conv_norm(channels, width, 3, stride), relu(), *conv_norm(width, width, 3)]
        self.path = nn.Sequential(*path)
        same = stride == 1 and channels == self.width
        self.shortcut = nn.Identity() if same else nn.Sequential(*conv_norm(channels, self.width, 1, stride))

    def forward(self, x):
        y = self.path(x)
        y += self.shortcut(x)
        return functional.relu(y, inplace=True)


def resnet(stem, widths, depths, classes, bottleneck=False):
    layers, channels = list(stem), widths[0]
    for width, depth in zip(widths, depths, strict=True):
        for i in range(depth):
            layers.append(Residual(channels, width, 2 if i == 0 and width > widths[0] else 1, bottleneck))
            channels = layers[-1].width
    return nn.Sequential(*layers, *head(channels, classes))


def imagenet_resnet(depths, bottleneck):
    stem = [Colors(), *conv_norm(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    return resnet(stem, [64, 128, 256, 512], depths, 1000, bottleneck)


def conv_relu(channels, width, kernel, stride=1):
    conv = nn.Conv2d(channels, width, kernel, stride, kernel // 2)
    nn.init.kaiming_normal_(conv.weight)
    return nn.Sequential(conv, nn.ReLU(inplace=True))


class Inception(nn.Module):
    def __init__(self, channels, n1, r3, n3, r5, n5, pool):
        super().__init__()
        self.branches = nn.ModuleList(
            [
                conv_relu(channels, n1, 1),
                nn.Sequential(conv_relu(channels, r3, 1), conv_relu(r3, n3, 3)),
                nn.Sequential(conv_relu(channels, r5, 1), conv_relu(r5, n5, 5)),
                nn.Sequential(nn.MaxPool2d(3, 1, 1), conv_relu(channels, pool, 1)),
            ]
        )

    def forward(self, x):
        return torch.cat([branch(x) for branch in self.branches], 1)


class GoogLeNet(nn.Module):
    def __init__(self):
        super().__init__()
        shrink, lrn = nn.MaxPool2d(3, 2, ceil_mode=True), nn.LocalResponseNorm(5)
        stem = [
            Colors(),
            conv_relu(3, 64, 7, 2),
            shrink,
            lrn,
            conv_relu(64, 64, 1),
            conv_relu(64, 192, 3),
            lrn,
            shrink,
        ]
        self.early = nn.Sequential(
            *stem,
            Inception(192, 64, 96, 128, 16, 32, 32),
            Inception(256, 128, 128, 192, 32, 96, 64),
            shrink,
            Inception(480, 192, 96, 208, 16, 48, 64),
        )
        self.middle = nn.Sequential(
            Inception(512, 160, 112, 224, 24, 64, 64),
            Inception(512, 128, 128, 256, 24, 64, 64),
            Inception(512, 112, 144, 288, 32, 64, 64),
        )
        pool, flatten, dense = head(1024, 1000)
        self.late = nn.Sequential(
            Inception(528, 256, 160, 320, 32, 128, 128),
            shrink,
            Inception(832, 256, 160, 320, 32, 128, 128),
            Inception(832, 384, 192, 384, 48, 128, 128),
            *[pool, flatten, nn.Dropout(0.4), dense],
        )
        self.auxiliary = nn.ModuleList(
            nn.Sequential(
                *[nn.AvgPool2d(5, 3), conv_relu(channels, 128, 1), nn.Flatten()],
                *[nn.Linear(2048, 1024), nn.ReLU(), nn.Dropout(0.7), nn.Linear(1024, 1000)],
            )
            for channels in (512, 528)
        )

    def forward(self, x):
        early = self.early(x)
        middle = self.middle(early)
        logits = self.late(middle)
        return (logits, self.auxiliary[0](early), self.auxiliary[1](middle)) if self.training else logits


class Recurrent(nn.Module):
    def __init__(self, kind, features=28, units=128):
        super().__init__()
        self.cells = kind(features, units, batch_first=True)
        self.dense = nn.Linear(units, 10)

    def forward(self, x):
        return self.dense(self.cells(x)[0][:, -1])


def mobile():
    layers, channels = [*conv_norm(3, 32, 3, 2), nn.ReLU6(inplace=True)], 32
    for width, stride in [(64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2)]:
        layers += [*conv_norm(channels, channels, 3, stride, channels), nn.ReLU6(inplace=True)]
        layers += [*conv_norm(channels, width, 1), nn.ReLU6(inplace=True)]
        channels = width
    return nn.Sequential(*layers, *head(channels, 10))


def audio():
    layers, channels = [], 12
    for width in (64, 96, 128):
        layers += [nn.Conv1d(channels, width, 5, padding=2), nn.ReLU(inplace=True), nn.MaxPool1d(2)]
        channels = width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(channels, 10))


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        layer = partial(
            nn.TransformerEncoderLayer, 128, 4, 512, 0.0, "gelu", batch_first=True, norm_first=True
        )
        self.layers = nn.Sequential(nn.Linear(32, 128), layer(), layer())
        self.dense = nn.Linear(128, 10)

    def forward(self, x):
        return self.dense(self.layers(x).mean(1))


def two_convs():
    features = [nn.Conv2d(1, 32, 5, padding=2), nn.ReLU(inplace=True), nn.MaxPool2d(2)]
    features += [nn.Conv2d(32, 64, 5, padding=2), nn.ReLU(inplace=True), nn.MaxPool2d(2)]
    return nn.Sequential(
        *features, nn.Flatten(), nn.Linear(3136, 1024), nn.ReLU(), nn.Dropout(0.4), nn.Linear(1024, 10)
    )


_NETS = {
    "mlp": partial(mlp, 784, 256, 128, 10),
    "lenet5": lenet5,
    "vgg16": vgg16,
    "resnet18": partial(imagenet_resnet, [2, 2, 2, 2], False),
    "resnet50": partial(imagenet_resnet, [3, 4, 6, 3], True),
    "resnet20": lambda: resnet([*conv_norm(3, 16, 3), nn.ReLU(inplace=True)], [16, 32, 64], [3] * 3, 10),
    "googlenet": GoogLeNet,
    "rnn": partial(Recurrent, nn.RNN),
    "gru": partial(Recurrent, nn.GRU),
    "lstm": partial(Recurrent, nn.LSTM),
    "mobile": mobile,
    "audio": audio,
    "encoder": Encoder,
    "two_convs": two_convs,
    "small_vgg": lambda: nn.Sequential(*vgg_stages(3, [(2, 40), (2, 72), (2, 136)]), *head(136, 10)),
    "wide_mlp": partial(mlp, 300, 1000, 1000, 10),
    "long_gru": partial(Recurrent, nn.GRU, 40, 200),
}


def build(name):
    if name in _NETS:
        return _NETS[name]()
    from torch_modern import NETS

    return NETS[name]()
