"""The same networks in JAX, with Optax's Adam: each PyTorch module is translated, channels last."""

import jax
import optax
import torch_nets
from jax import lax
from jax import numpy as jnp
from torch import nn

_FUNCTIONS = {
    nn.ReLU: jax.nn.relu,
    nn.ReLU6: jax.nn.relu6,
    nn.Tanh: jnp.tanh,
    nn.Identity: lambda x: x,
    nn.Flatten: lambda x: x.reshape(len(x), -1),
    nn.AdaptiveAvgPool2d: lambda x: x.mean((1, 2)),
    torch_nets.Colors: lambda x: (x - jnp.array([0.485, 0.456, 0.406])) / jnp.array([0.229, 0.224, 0.225]),
}


def _pool(module, x, start, operation):
    k, stride, pad = module.kernel_size, module.stride, module.padding
    pads = [(0, 0), *[(pad, pad + module.ceil_mode * (stride - 1))] * 2, (0, 0)]
    return lax.reduce_window(x, start, operation, (1, k, k, 1), (1, stride, stride, 1), pads)


def _recurrent(cells, weights, x):
    w_in, w_state, b_in, b_state = (weights[id(p)] for p in cells.parameters())

    def step(state, driven):
        h, c = state
        fed = h @ w_state + b_state
        if isinstance(cells, nn.LSTM):
            i, f, g, o = jnp.split(driven + fed, 4, 1)
            c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
            return (jax.nn.sigmoid(o) * jnp.tanh(c), c), None
        if isinstance(cells, nn.GRU):
            (xr, xz, xn), (hr, hz, hn) = jnp.split(driven, 3, 1), jnp.split(fed, 3, 1)
            new = jnp.tanh(xn + jax.nn.sigmoid(xr + hr) * hn)
            return (new + jax.nn.sigmoid(xz + hz) * (h - new), c), None
        return (jnp.tanh(driven + fed), c), None

    first = jnp.zeros((len(x), cells.hidden_size))
    return lax.scan(step, (first, first), x.swapaxes(0, 1) @ w_in + b_in)[0][0]


def _apply(module, weights, key, x):
    def run(inner, x):
        return _apply(inner, weights, key, x)

    weight, bias = (weights.get(id(getattr(module, name, None)), 0) for name in ("weight", "bias"))
    match module:
        case nn.Sequential():
            for inner in module:
                x = run(inner, x)
            return x
        case nn.Linear():
            return x @ weight + bias
        case nn.Conv2d():
            pads, layouts = [(p, p) for p in module.padding], ("NHWC", "HWIO", "NHWC")
            return (
                lax.conv_general_dilated(x, weight, module.stride, pads, None, None, layouts, module.groups)
                + bias
            )
        case nn.BatchNorm2d():
            return (x - x.mean((0, 1, 2))) * (lax.rsqrt(x.var((0, 1, 2)) + module.eps) * weight) + bias
        case nn.MaxPool2d():
            return _pool(module, x, -jnp.inf, lax.max)
        case nn.AvgPool2d():
            return _pool(module, x, 0.0, lax.add) / module.kernel_size**2
        case nn.LocalResponseNorm():
            near = lax.reduce_window(x * x, 0.0, lax.add, (1, 1, 1, module.size), (1,) * 4, "SAME")
            return x / (module.k + module.alpha / module.size * near) ** module.beta
        case nn.Dropout():
            return x * jax.random.bernoulli(key, 1 - module.p, x.shape) / (1 - module.p)
        case torch_nets.Residual():
            return jax.nn.relu(run(module.path, x) + run(module.shortcut, x))
        case torch_nets.Inception():
            return jnp.concatenate([run(branch, x) for branch in module.branches], -1)
        case torch_nets.GoogLeNet():
            early = run(module.early, x)
            middle = run(module.middle, early)
            return run(module.late, middle), run(module.auxiliary[0], early), run(module.auxiliary[1], middle)
        case torch_nets.Recurrent():
            return run(module.dense, _recurrent(module.cells, weights, x))
    if type(module) not in _FUNCTIONS:
        raise NotImplementedError(type(module).__name__)
    return _FUNCTIONS[type(module)](x)


def training_step(name, x, labels):
    module = torch_nets.build(name)
    orders = {1: (0,), 2: (1, 0), 3: (2, 1, 0), 4: (2, 3, 1, 0)}
    weights = {id(p): jnp.asarray(p.detach().numpy().transpose(orders[p.ndim])) for p in module.parameters()}
    x = x.transpose(0, 2, 3, 1).copy() if x.ndim == 4 else x
    optimizer = optax.adam(1e-4)

    def loss(weights, key, x, labels):
        logits = _apply(module, weights, key, x)
        heads = zip(logits if isinstance(logits, tuple) else [logits], (1, 0.3, 0.3), strict=False)
        return sum(
            share * optax.softmax_cross_entropy_with_integer_labels(y, labels).mean() for y, share in heads
        )

    def update(state, x, labels):
        weights, moments, key = state
        key, drawn = jax.random.split(key)
        value, gradients = jax.value_and_grad(loss)(weights, drawn, x, labels)
        changes, moments = optimizer.update(gradients, moments)
        return (optax.apply_updates(weights, changes), moments, key), value

    update = jax.jit(update, donate_argnums=0)
    state = weights, optimizer.init(weights), jax.random.key(0)

    def step():
        nonlocal state
        state, value = update(state, x, labels)
        return float(value)

    return step
