"""The order in which the patterns are looked for. Each `rewrite` is one walk over the graph."""

from netc.compiler.importer.graph.terms import Term, rewrite
from netc.compiler.importer.patterns import attention, movement, norms, own_files, plain_forms, weighted
from netc.compiler.importer.patterns.activations import activations


def with_layers(outputs: list[Term], is_own_file: bool) -> list[Term]:
    if is_own_file:
        outputs = rewrite(outputs, own_files.guards, own_files.staged_sums, movement.one_transpose)
        outputs = rewrite(outputs, own_files.padded_recurrence, movement.one_transpose)
        outputs = rewrite(outputs, movement.one_transpose, own_files.both_directions())
    outputs = rewrite(
        outputs,
        plain_forms.neutral_numbers,
        plain_forms.needless_repeats,
        plain_forms.bounds,
        plain_forms.finite_masks,
        movement.whole_gather,
        movement.selections,
        movement.one_transpose,
        plain_forms.without_repeats(),
        plain_forms.powers,
    )
    outputs = rewrite(outputs, activations(), norms.standardized, norms.unit_length, norms.input_colors)
    outputs = rewrite(outputs, norms.in_groups, weighted.scales, weighted.biases, weighted.padding)
    outputs = rewrite(outputs, weighted.dense_on_rows, movement.one_transpose, movement.rolls)
    outputs = rewrite(
        outputs, norms.over_channels, weighted.biases, weighted.learned_positions, attention.dot_attention
    )
    outputs = rewrite(outputs, weighted.dense_before_transpose, movement.one_transpose, movement.selections)
    outputs = rewrite(outputs, attention.batch_first_result)
    outputs = rewrite(outputs, attention.joined_heads, movement.growing_concats())
    return rewrite(outputs, attention.attention)
