"""Targets move with their image, and pixels from outside it do not count.

The image's channels are x, y and ones, so the moved image shows where each pixel came from. PyTorch reads
the target there, and takes the loss over the pixels from inside.
"""

import numpy as np
import pytest
from graph_runs import always_splitting, assert_close, every_model, normal, random_weights, stepped
from torch_layers import F, torch

import netc
from netc.compiler.passes.modes import resolve
from netc.compiler.transforms.augmentation import augmented
from netc.runtime.backend.engine import Engine
from netc.spec.ir.graph import Graph
from netc.spec.loader import load_text

TURNS = "random_mirror -> random_rotate(70) -> random_shear(20) -> random_warp(0.1)"
SHIFTS = "random_mirror -> random_crop([12, 16], pad = 4)"
CROPS = "random_crop([8, 12], pad = 2) -> random_rotate(40)"
BATCH, HEIGHT, WIDTH = 6, 12, 16


def places():
    x, y = np.meshgrid(np.arange(WIDTH) + 0.5, np.arange(HEIGHT) + 0.5)
    return np.tile(np.stack([x / WIDTH, y / HEIGHT, 0 * x + 1]).astype(np.float32), (BATCH, 1, 1, 1))


def build(target, loss, layers, as_option, head="conv(3, 1)", size="H, W"):
    text = f"""net n {{
      input image: [N, 3, {size}]
      {f"target t: {target}" if target else ""}
      output seen = image -> {"identity" if as_option else layers}
      output y = seen -> {head}
      loss {loss}
    }}"""
    net = load_text(text, {"H": HEIGHT, "W": WIDTH} if "H" in size else {})
    return augmented(net, layers) if as_option else net


def run(net, arrays, training=True):
    inputs = net.inputs | net.targets | {"seed": net.seed, "first": net.first_example}
    graph = resolve(Graph("n", inputs, net.outputs | {"loss": net.loss}), training)
    session = Engine().session(graph, random_weights(net))
    found = session.run(arrays | {"seed": np.array(3), "first": np.array(0)})
    return {name: torch.tensor(array) for name, array in found.items()} | {"loss": float(found["loss"])}


def moved(target, seen, mode):
    """The target [N, C, H, W] where the image's pixels came from, and which of them lie inside [N, H, W]."""
    # netc breaks ties between two pixels one way.
    nudge = torch.tensor([0.01 / target.shape[3], 0.01 / target.shape[2]]) * (mode == "nearest")
    grid = (seen[:, :2] / seen[:, 2:].clamp(min=1e-6)).permute(0, 2, 3, 1) + nudge
    return F.grid_sample(torch.tensor(target).float(), 2 * grid - 1, mode, "border", False), seen[:, 2] > 0.5


def close_to(loss):
    return pytest.approx(float(loss), rel=1e-4)


def labels(*shape, void=None):
    found = np.random.default_rng(1).integers(0, 3, shape)
    return found if void is None else np.where(np.random.default_rng(2).random(shape) < 0.3, void, found)


each_way = pytest.mark.parametrize("as_option", [False, True], ids=["in the spec", "as an option"])
each_motion = pytest.mark.parametrize("layers", [TURNS, SHIFTS, CROPS], ids=["turns", "shifts", "crops"])


@each_way
@each_motion
@pytest.mark.parametrize("void", [None, 255])
def test_class_masks(layers, as_option, void):
    loss = f"[y, t] -> cross_entropy(smoothing = 0.1, ignore = {void or 'none'})"
    net, t = build("int64[N, H, W]", loss, layers, as_option), labels(BATCH, HEIGHT, WIDTH, void=void)
    found = run(net, {"image": places(), "t": t})
    target, inside = moved(t[:, None], found["seen"], "nearest")
    assert 0.5 < inside.float().mean() < 0.99
    target = torch.where(inside, target[:, 0].long(), 255)
    expected = F.cross_entropy(found["y"], target, ignore_index=255, label_smoothing=0.1)
    assert found["loss"] == close_to(expected)
    assert [(limits.name, limits.high) for limits in net.ranges] == [("t", 2)]
    assert (net.task.kind, net.task.target) == ("classes", "t")


@each_way
@pytest.mark.parametrize("void", [None, 255])
@pytest.mark.parametrize(
    "loss",
    [
        "cross_entropy(0.1, weights = [1, 2, 5], ",
        "focal(weights = [1, 2, 5], ",
        "dice(",
        "binary_cross_entropy(pos_weight = 2, ",
        "binary_focal(",
        "binary_dice(",
    ],
)
def test_the_outside_counts_as_little_as_ignored_pixels(loss, void, as_option):
    """A float mask with a value for void is not blended either."""
    binary = loss.startswith("binary")
    kind = "[N, 3, H, W]" if binary else "int64[N, H, W]"
    t = labels(BATCH, *[3] * binary, HEIGHT, WIDTH, void=void)
    t = np.where(t == 2, 1, t).astype(np.float32) if binary else t
    net = build(kind, f"[y, t] -> {loss}ignore = {void or 'none'})", TURNS, as_option)
    found = run(net, {"image": places(), "t": t})
    mode = "bilinear" if binary and not void else "nearest"
    target, inside = moved(t if binary else t[:, None], found["seen"], mode)
    target = torch.where(inside[:, None], target, 255)
    plain = build(kind, f"[y, t] -> {loss}ignore = 255)", "identity", False, "identity")
    arrays = {"image": found["y"].numpy(), "t": (target if binary else target[:, 0].long()).numpy()}
    assert found["loss"] == close_to(run(plain, arrays)["loss"])


@each_way
def test_probabilities_for_each_pixel(as_option):
    t = torch.tensor(normal(np.random.default_rng(0), (BATCH, 3, HEIGHT, WIDTH))).softmax(1).numpy()
    net = build("[N, 3, H, W]", "[y, t] -> kl_divergence", SHIFTS, as_option)
    found = run(net, {"image": places(), "t": t})
    target, inside = moved(t, found["seen"], "nearest")
    terms = F.kl_div(found["y"].log_softmax(1), target, reduction="none").sum(1)
    assert found["loss"] == close_to(terms[inside].mean())


@each_way
def test_a_target_that_the_spec_pools(as_option):
    layers, loss = "random_crop([12, 16], pad = 4)", "[y, t -> avgpool(2)] -> mse"
    net = build("[N, 3, H, W]", loss, layers, as_option, "avgpool(2)")
    # Only pixels that straddle the edge, or lie between two of the pooled target's, differ.
    assert run(net, {"image": places(), "t": places()})["loss"] < 0.004


def test_a_part_of_a_target_is_not_taken_for_a_coarser_one():
    corner = "slice(2, 0, 6) -> slice(3, 0, 8) -> abs"
    net = build("[N, 3, H, W]", f"[y, t -> {corner}] -> mse", SHIFTS, False, corner)
    assert run(net, {"image": places(), "t": places()})["loss"] < 1e-10


def dice(y, t):
    return 1 - 2 * (y.sigmoid() * t).sum() / (y.sigmoid().sum() + t.sum())


FLOAT_LOSSES = {
    "[y, t] -> mse": F.mse_loss,
    "[y, t] -> huber": F.huber_loss,
    "[y, t] -> binary_cross_entropy": F.binary_cross_entropy_with_logits,
    "((y - t) -> abs) -> mean([0, 1, 2, 3])": F.l1_loss,
    "((y - (t -> log)) ** 2) -> sum([1, 2, 3]) -> sum(0)": lambda y, t: F.mse_loss(
        y, t.log(), reduction="sum"
    ),
    "((y - t) ** 2) -> flatten -> mean([0, 1])": F.mse_loss,
    "[y -> transpose([0, 2, 3, 1]), t -> transpose([0, 2, 3, 1])] -> mae": F.l1_loss,
}


@each_way
@pytest.mark.parametrize("loss", FLOAT_LOSSES)
def test_float_targets(loss, as_option):
    t = np.random.default_rng(0).uniform(0.1, 1, (BATCH, 3, HEIGHT, WIDTH)).astype(np.float32)
    found = run(build("[N, 3, H, W]", loss, TURNS, as_option), {"image": places(), "t": t})
    target, inside = moved(t, found["seen"], "bilinear")
    if "log" in loss and not as_option:
        target = moved(np.log(t), found["seen"], "bilinear")[0].exp()
    inside = inside[:, None].expand_as(target)
    assert found["loss"] == close_to(FLOAT_LOSSES[loss](found["y"][inside], target[inside]))


@each_way
def test_sums_over_the_prediction_or_the_target_alone(as_option):
    loss = "1 - 2 * ((y * t) -> ALL) / ((y -> ALL) + (t -> ALL))".replace("ALL", "sum([0, 1, 2, 3])")
    t = (labels(BATCH, 3, HEIGHT, WIDTH) > 0).astype(np.float32)
    net = build("[N, 3, H, W]", loss, SHIFTS, as_option, "conv(3, 1) -> sigmoid")
    found = run(net, {"image": places(), "t": t})
    target, inside = moved(t, found["seen"], "nearest")
    inside = inside[:, None].expand_as(target)
    assert found["loss"] == close_to(dice(found["y"][inside].logit(), target[inside]))


@each_way
@pytest.mark.parametrize("target", ["image", "seen", "image -> flatten"])
def test_an_autoencoder_is_compared_with_its_moved_input(target, as_option):
    head = "flatten -> dense(4) -> dense(3 * H * W)" + " -> reshape([N, 3, H, W])" * ("flatten" not in target)
    found = run(build(None, f"[y, {target}] -> mse", SHIFTS, as_option, head), {"image": places()})
    inside = found["seen"][:, 2:].expand(-1, 3, -1, -1) > 0.5
    expected = F.mse_loss(found["y"].reshape(inside.shape)[inside], found["seen"][inside])
    assert found["loss"] == close_to(expected)


@each_way
@each_motion
@pytest.mark.parametrize(
    ("size", "head", "scale"), [("H // 2, W // 2", "avgpool(2)", 0.5), ("2 * H, 2 * W", "upsample(2)", 2)]
)
def test_coarser_and_finer_targets(layers, as_option, size, head, scale):
    """The target is the image's places at its own scale, so it must agree with the moved image."""
    net = build(
        f"[N, 3, {size}]",
        "[y, t] -> mae",
        layers,
        as_option,
        head.replace("(2)", '(2, "bilinear")') if scale > 1 else head,
    )
    t = F.interpolate(torch.tensor(places()), scale_factor=scale, mode="bilinear").numpy()
    found = run(net, {"image": places(), "t": t})
    # Only pixels at the image's edge differ, which hold some of the zeros beyond it.
    assert found["loss"] < 0.03
    assert run(net, {"image": places(), "t": t[..., ::-1].copy()})["loss"] > 0.1


@each_way
def test_several_targets_and_a_label(as_option):
    text = """net n {
      input image: [N, 3, 12, 16]
      target mask: int64[N, 12, 16]
      target depth: [N, 12, 16]
      target label: int64[N]
      output seen = image -> LAYERS
      output y = seen -> conv(3, 1)
      loss [y, mask] -> cross_entropy
      loss [y -> select(1, 0), depth] -> mse
      loss [seen -> global_avgpool -> dense(3), label] -> cross_entropy
    }"""
    net = load_text(text.replace("LAYERS", "identity" if as_option else TURNS))
    net = augmented(net, TURNS) if as_option else net
    mask, depth = labels(BATCH, 12, 16), normal(np.random.default_rng(0), (BATCH, 12, 16))
    found = run(net, {"image": places(), "mask": mask, "depth": depth, "label": labels(BATCH)})
    seen, y = found["seen"], found["y"]
    (mask, inside), (depth, _) = (
        moved(mask[:, None], seen, "nearest"),
        moved(depth[:, None], seen, "bilinear"),
    )
    weights = [torch.tensor(random_weights(net)[f"dense1.{part}"]) for part in ("weight", "bias")]
    expected = (
        F.cross_entropy(y, torch.where(inside, mask[:, 0].long(), -100))
        + F.mse_loss(y[:, 0][inside], depth[:, 0][inside])
        + F.cross_entropy(F.linear(seen.mean((2, 3)), *weights), torch.tensor(labels(BATCH)))
    )
    assert found["loss"] == close_to(expected)


def test_the_option_on_top_of_a_spec_that_moves_its_images():
    net = augmented(build("int64[N, H, W]", "[y, t] -> cross_entropy", SHIFTS, False), SHIFTS)
    t = labels(BATCH, HEIGHT, WIDTH)
    found = run(net, {"image": places(), "t": t})
    target, inside = moved(t[:, None], found["seen"], "nearest")
    expected = F.cross_entropy(found["y"], torch.where(inside, target[:, 0].long(), -100))
    assert found["loss"] == close_to(expected)


def test_what_one_resampling_cuts_off_stays_outside_for_the_next():
    layers = "random_crop(8) -> leaky_relu(1) -> random_crop(8, pad = 3)"
    t = labels(BATCH, HEIGHT, WIDTH)
    found = run(
        build("int64[N, H, W]", "[y, t] -> cross_entropy", layers, False), {"image": places(), "t": t}
    )
    target, inside = moved(t[:, None], found["seen"], "nearest")
    expected = F.cross_entropy(found["y"], torch.where(inside, target[:, 0].long(), -100))
    assert found["loss"] == close_to(expected)


@each_way
@pytest.mark.parametrize("crop", ["[7, 10]", "[15, 9], pad = 2"])
def test_inference_crops_the_target_at_the_centre(as_option, crop):
    net, t = (
        build("int64[N, H, W]", "[y, t] -> cross_entropy", f"random_crop({crop}) -> {TURNS}", as_option),
        labels(BATCH, HEIGHT, WIDTH),
    )
    found = run(net, {"image": places(), "t": t}, training=False)
    target, inside = moved(t[:, None], found["seen"], "nearest")
    expected = F.cross_entropy(found["y"], torch.where(inside, target[:, 0].long(), -100))
    assert found["loss"] == close_to(expected)


@pytest.mark.parametrize("layers", [TURNS, CROPS])
def test_every_target_and_split_batches_agree_on_symbolic_sizes(layers):
    net = load_text(f"""net n {{
      input image: [N, 3, H, W]
      target mask: int64[N, H, W]
      target depth: [N, 3, H, W]
      output y = image -> {layers} -> conv(8, 3, pad = 1) -> relu -> conv(3, 1)
      loss [y, mask] -> cross_entropy
      loss [y, depth] -> mse
    }}""")
    arrays = {"image": places(), "mask": labels(BATCH, HEIGHT, WIDTH), "depth": places(), "seed": np.array(0)}
    arrays |= random_weights(net)
    first, *others = (model(arrays) for model in every_model(net, {}, [], choices=[0]).values())
    for found in [*others, stepped(net, arrays)]:
        assert_close(found, first, 1e-4)


@each_way
def test_training_learns_a_mask_that_turns_with_its_image(as_option):
    text = """net n { input image: [N, 1, 16, 16]  target mask: int64[N, 16, 16]
      output y = image -> LAYERS -> conv(2, 1)  loss [y, mask] -> cross_entropy }"""
    layers = "random_mirror -> random_rotate(90)"
    mask = np.random.default_rng(0).integers(0, 2, (32, 4, 4)).repeat(4, 1).repeat(4, 2)
    image = (2 * mask[:, None] - 1).astype(np.float32)
    net = netc.parse(text.replace("LAYERS", "identity" if as_option else layers))
    trainer = netc.Trainer(net, lr=0.1, threads=2, augment=layers if as_option else None)
    with always_splitting():
        losses = [trainer.step(image=image, mask=mask) for _ in range(40)]
    # With the mask left in place, it stays above 0.65.
    assert losses[-1] < 0.1


def test_alone_leaves_the_target_and_the_loss_as_they_are():
    net = build("[N, 3, H, W]", "[y, t] -> mse", "random_rotate(60, alone = true)", False)
    found = run(net, {"image": places(), "t": places()})
    assert found["loss"] == close_to(F.mse_loss(found["y"], torch.tensor(places())))


def test_the_option_moves_an_input_mask_too():
    text = """net n { input image: [N, 3, 12, 16]  input hint: int64[N, 12, 16]
      output seen = image -> identity  output y = hint + 0  loss seen -> flatten -> mean([0, 1]) }"""
    hint = labels(BATCH, HEIGHT, WIDTH) + 2**40
    found = run(augmented(load_text(text), TURNS), {"image": places(), "hint": hint})
    target, inside = moved(hint[:, None] - 2**40, found["seen"], "nearest")
    assert ((found["y"] - 2**40) == target[:, 0])[inside].float().mean() > 0.999


def diagnostics(body):
    try:
        return load_text(f"{CELL} net n {{ input image: [N, 3, 8, 8]\n{body} }}").warnings
    except netc.SpecError as error:
        return error.diagnostics


CELL = "block cell { input x  input h  y = x -> random_mirror  output y  output h -> tanh }"
MOVED = "output y = image -> random_rotate(20) -> conv(2, 1)\n"


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (
            "input depth: [N, 1, 8, 8]  output y = [image -> random_mirror, depth] -> concat",
            "those of `depth`",
        ),
        ("output y = image + (image -> random_mirror -> conv(3, 1))", "those of `image`"),
        ("output y = (image -> random_mirror) - (image -> random_mirror)", "has been moved by"),
        (MOVED + "target t: [N, 8, 8, 2]  loss [y -> transpose([0, 2, 3, 1]), t] -> mse", "does not end in"),
        ("target t: [N, 3, 4, 4]  output y = image -> random_crop(4)  loss [y, t] -> mse", "crop already"),
        (
            "target t: [N, 3, 8, 8]  output y = [image -> random_mirror, image] -> concat(0)\n"
            "loss [y, [t, t] -> concat(0)] -> mse",
            "moved differently",
        ),
        (MOVED + "target t: [N, 128]  loss [y -> flatten, t] -> mse", "does not end in"),
        (
            MOVED + "target t: int64[N, 64]\n"
            "loss [y -> reshape([N, 2, 64]) -> transpose([0, 2, 1]), t] -> cross_entropy",
            "does not end in",
        ),
        (MOVED + "target t: [N, 2, 6, 6]  loss [y -> conv(2, 3), t] -> mse", "does not end in"),
        (
            MOVED + "target t: [N, 3, 8, 8]  b = image -> random_mirror  all = sum([0, 1, 2, 3])\n"
            "loss (((y -> slice(1, 0, 1)) * t) -> all) + ((b * t) -> all) / (t -> all)",
            "also sums",
        ),
        (
            "target t: [N, 1, 3, 8, 8]\n"
            "output y = image -> reshape([N, 1, 3, 8, 8]) -> scan(cell, [2])  loss [y, t] -> mse",
            "inside a scan",
        ),
    ],
)
def test_what_cannot_move_along_is_refused(body, said):
    (diagnostic,) = diagnostics(body)
    assert diagnostic.code == "unmoved-pixels" and said in diagnostic.message


@pytest.mark.parametrize(
    "body",
    [
        "input words: [N, T, 3]  seen = image -> random_mirror -> reshape([N, 3, 64])\n"
        "output y = [words, seen -> transpose([0, 2, 1])] -> attention(1)",
        "input b: [N, 3, 8, 8]  output y = (image -> random_mirror -> mean([2, 3])) - (b -> mean([2, 3]))",
        "output y = [image -> random_mirror, image -> random_rotate(9)] -> concat(0) -> conv(2, 1)",
        "input code: [N, 3]  output y = (image -> random_mirror) * (code -> reshape([N, 3, 1, 1]))",
        "w = param([1, 3, 8, 8])  output y = (image -> random_mirror) + w",
        MOVED + "target t: [N, 3]  loss [y -> flatten -> dense(3), t] -> mse",
    ],
)
def test_what_has_no_pixels_to_move_is_left_in_peace(body):
    assert diagnostics(body) == []


def test_an_inner_net_moves_its_own_target():
    net = load_text(
        """net inner { input x: [N, 3, 8, 8]  target t: int64[N, 8, 8]
          output y = x -> random_crop(6) -> conv(2, 1)  loss [y, t] -> cross_entropy }
        net outer { input x: [N, 3, 10, 10]  output y = x -> random_crop(8) -> inner }""",
        name="outer",
    )
    assert net.outputs["y"].shape[2:] == (6, 6)


@pytest.mark.parametrize(
    "layers",
    [
        "random_crop(8)",
        "random_rotate(0)",
        "random_shear(0)",
        "random_warp(0)",
        "color_shift(0)",
        "pca_color(0)",
        "global_avgpool -> reshape([N, 3, 1, 1]) -> random_mirror",
    ],
)
def test_a_layer_that_does_nothing_is_reported(layers):
    assert [found.code for found in diagnostics(f"output y = image -> {layers} -> relu")] == [
        "idle-augmentation"
    ]


def test_a_crop_without_room_shows_once_the_size_of_the_data_is_known():
    net = augmented(
        load_text("net n { input x: [N, 1, 8, 8]  output y = x -> conv(1, 1) }"), "random_crop(8)"
    )
    sized = [net.with_sizes(dict.fromkeys(net.symbols[1:], side)) for side in (9, 8)]
    assert [[found.code for found in each.warnings] for each in (net, *sized)] == [
        [],
        [],
        ["idle-augmentation"],
    ]
