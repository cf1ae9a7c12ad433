"""PyTorch counterparts of what netc's layers do beyond PyTorch's own, and a way to run any counterpart."""

import copy

import numpy as np
import pytest

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
torch.set_num_threads(1)


class Fn(nn.Module):
    """A function as a module. If it has parts, it takes the module first."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function, self.has_parts = function, bool(parts)
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *inputs):
        return self.function(self, *inputs) if self.has_parts else self.function(*inputs)


def param(*shape):
    return nn.Parameter(torch.empty(shape))


def pad_pairs(x, pairs, value=0.0):
    return F.pad(x, [n for pair in reversed(pairs) for n in pair], value=value)


def same_pairs(x, kernel, stride=1, dilation=1):
    """TensorFlow's "same" padding."""
    pairs = []
    for n, k, s, d in np.broadcast(x.shape[2:], kernel, stride, dilation):
        needed = max((-(-n // s) - 1) * s + (k - 1) * d + 1 - n, 0)
        pairs.append((int(needed // 2), int(needed - needed // 2)))
    return pairs


def padded(module, pairs="same"):
    """A convolution or pool that pads its input first."""
    fill = -np.inf if "Max" in type(module).__name__ else 0.0

    def pad(module, inputs):
        geometry = module.kernel_size, module.stride, getattr(module, "dilation", 1)
        return pad_pairs(inputs[0], same_pairs(inputs[0], *geometry) if pairs == "same" else pairs, fill)

    module.register_forward_pre_hook(pad)
    return module


def uncounted(pool):
    """An average pool that leaves its padding out of the count."""
    return Fn(lambda x: pool(x) / pool(torch.ones_like(x)))


def real_steps(x, lengths):
    """bool [N, T, 1, ...]"""
    real = torch.arange(x.shape[1]) < lengths[:, None]
    return real.reshape(real.shape + (1,) * (x.ndim - 2))


def masked_mean(x, lengths):
    real = real_steps(x, lengths)
    return (x * real).sum(1) / real.sum(1)


def recur(module, x, lengths=None, initial=()):
    """The sequence and the last states, with the directions of each state side by side."""
    directions = 1 + module.bidirectional
    first = tuple(torch.stack(state.chunk(directions, 1)) for state in initial)
    steps, x = x.shape[1], x.transpose(0, 1)
    if lengths is not None:
        x = nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=False)
    y, last = module(x, first[0] if len(first) == 1 else first or None)
    if lengths is not None:
        y = nn.utils.rnn.pad_packed_sequence(y, total_length=steps)[0]
    states = last if isinstance(last, tuple) else [last]
    return [y.transpose(0, 1), *[torch.cat(list(state), 1) for state in states]]


def scan(cell, x, state, lengths=None, reverse=False):
    """The sequence and the last states. `state` lists widths, shapes or first states."""
    states = [s if torch.is_tensor(s) else torch.zeros(len(x), *np.atleast_1d(s)) for s in state]
    outputs = {}
    for t in range(x.shape[1])[:: -1 if reverse else 1]:
        y, *new = cell(x[:, t], *states)
        if lengths is not None:
            y, *new = [
                torch.where((t < lengths).reshape(-1, *[1] * (a.ndim - 1)), a, b)
                for a, b in zip([y, *new], [0, *states], strict=True)
            ]
        outputs[t], states = y, new
    return [torch.stack([outputs[t] for t in range(x.shape[1])], 1), *states]


def attend(module, query, memory=None, lengths=None, causal=False):
    memory = query if memory is None else memory
    hidden = torch.ones(query.shape[1], memory.shape[1], dtype=torch.bool).triu(1) if causal else None
    padding = None if lengths is None else ~real_steps(memory, lengths)[..., 0]
    query, memory = query.transpose(0, 1), memory.transpose(0, 1)
    return module(query, memory, memory, padding, attn_mask=hidden)[0].transpose(0, 1)


def dot_attend(q, k, v, heads, turn=lambda x: x, **options):
    """Attention on [N, T, D]. `turn` gives queries and keys their positions."""
    q, k, v = (x.unflatten(2, (heads, -1)).transpose(1, 2) for x in (q, k, v))
    return F.scaled_dot_product_attention(turn(q), turn(k), v, **options).transpose(1, 2).flatten(2)


def transposed(width, units):
    """GPT-2's dense layer."""
    return Fn(lambda m, x: x @ m.weight + m.bias, weight=param(width, units), bias=param(units))


def bert_attention(width):
    """Only the weights, under BERT's names."""
    projections = {name: nn.Linear(width, width) for name in ("query", "key", "value")}
    return nn.ModuleDict(
        {"self": nn.ModuleDict(projections), "output": Fn(None, dense=nn.Linear(width, width))}
    )


def sinusoids(steps, width, base):
    waves = [np.sin, np.cos]
    return torch.tensor(
        [[waves[i % 2](t / base ** (i // 2 * 2 / width)) for i in range(width)] for t in range(steps)]
    )


def rotary(x, base=10000, interleaved=False):
    """Rotary positions on [N, heads, T, depth], as a product of complex numbers."""
    steps, depth = x.shape[2:]
    turns = torch.exp(
        1j * torch.outer(torch.arange(steps) * 1.0, base ** (-torch.arange(0, depth, 2) / depth))
    )
    if interleaved:
        return torch.view_as_real(torch.complex(x[..., ::2], x[..., 1::2]) * turns).flatten(3)
    turned = torch.complex(*x.chunk(2, 3)) * turns
    return torch.cat([turned.real, turned.imag], 3)


def focal_terms(logits, labels, gamma):
    losses = F.cross_entropy(logits, labels, reduction="none")
    return losses * (-torch.expm1(-losses)) ** gamma


def binary_focal(logits, target, gamma=2, alpha=None):
    right = torch.lerp(1 - logits.sigmoid(), logits.sigmoid(), target)
    losses = F.binary_cross_entropy_with_logits(logits, target, reduction="none") * (1 - right) ** gamma
    return (losses if alpha is None else losses * torch.where(target > 0, alpha, 1 - alpha)).mean()


def dice(chances, truths, smooth=1):
    """Both are [N, K, ...]."""
    p, t = chances.flatten(2), truths.flatten(2)
    return (1 - (2 * (p * t).sum(2) + smooth) / (p.sum(2) + t.sum(2) + smooth)).mean()


def ctc(logits, labels, lengths=None, counts=None, blank=0, **options):
    lengths = torch.full([len(logits)], logits.shape[1]) if lengths is None else lengths
    counts = ((labels != blank) & (labels >= 0)).cumprod(1).sum(1) if counts is None else counts
    return F.ctc_loss(logits.log_softmax(2).transpose(0, 1), labels.relu(), lengths, counts, blank, **options)


def loaded(module, weights, dtype=None):
    """A copy of the module with exactly these weights, found by their names in its `state_dict`."""
    module = copy.deepcopy(module)
    counters = {name: n for name, n in module.state_dict().items() if name.endswith("num_batches_tracked")}
    module.load_state_dict(counters | {name: torch.tensor(array) for name, array in weights.items()})
    return module.to(dtype or torch.float64)


def results(module, net, arrays, training=False, dtype=None):
    """What the inference graph should give or, in `training`, the gradient graph of `with_cotangents(net)`.

    The module takes the inputs and targets, and gives the outputs and then the net's own loss if it has one.
    """
    dtype = dtype or torch.float64
    module = loaded(module, {name: arrays[name] for name in net.weights}, dtype).train(training)
    data = {name: torch.tensor(arrays[name]) for name in net.inputs | net.targets}
    data = {name: x.to(dtype).requires_grad_() if x.is_floating_point() else x for name, x in data.items()}
    torch.set_default_dtype(dtype)
    try:
        made = module(*data.values())
    finally:
        torch.set_default_dtype(torch.float32)
    made = [made] if torch.is_tensor(made) else list(made)
    found = dict(zip(net.outputs, made, strict=False))
    if training:
        terms = [
            y * torch.tensor(arrays[f"{n}.cotangent"]) for n, y in found.items() if y.is_floating_point()
        ]
        loss = sum(term.sum() for term in terms + made[len(found) :])
        if loss.requires_grad:
            loss.backward()
        sources = dict(module.named_parameters()) | {n: data[n] for n in net.inputs if data[n].requires_grad}
        found = {f"grad.{n}": torch.zeros_like(x) if x.grad is None else x.grad for n, x in sources.items()}
        found |= {"loss": loss} | {f"next.{name}": module.get_buffer(name) for name in net.updates}
    return {name: y.detach().numpy() for name, y in found.items()}
