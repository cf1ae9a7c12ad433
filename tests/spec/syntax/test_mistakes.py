"""What newcomers write, and what they are told."""

import re

import pytest
from marked_specs import assert_marks, cases, diagnose, whole

from netc.spec.diagnostics.render import render_concise, render_full

MISTAKES = cases("mistakes")


@pytest.mark.parametrize("title", MISTAKES)
def test_mistake(title):
    assert_marks(MISTAKES[title])
    text = render_full(diagnose(re.sub(" *#!.*", "", whole(MISTAKES[title]))))
    assert not re.search(r"(?i)lark|pydantic|traceback|<class|object at|\$END|RPAR|Failed\.", text)


SMALL = """\
# A residual block whose shortcut is too large and too thin

const classes = 10

block unit {
  input x

  y = x -> conv(128, 3, stride = 2, pad = 1)
  output (y + x) -> relu
}

net small {
  input image: [N, 3, 56, 56]
  output logits = image
    -> conv(64, 3, pad = 1)
    -> layer2: for i in range(2) {
               unit
    }
    -> global_avgpool -> dense(classes)
}
"""


def test_a_mismatch_shows_where_each_size_came_from():
    expected = """\
error[shape-mismatch]: cannot add [N, 128, 28, 28] and [N, 64, 56, 56]
  --> nets/small.net:9:11
   |
 8 |   y = x -> conv(128, 3, stride = 2, pad = 1)
   |            --------------------------------- makes 128 channels and halves the size
 9 |   output (y + x) -> relu
   |           ^^^^^
   = conv1 makes 64 channels, at nets/small.net:15:8
   = `input image` declares [N, 3, 56, 56], at nets/small.net:13:3
   = in layer2.0, called at nets/small.net:17:16
   = help: project the shortcut: x -> conv(128, 1, stride = 2)"""
    assert render_full(diagnose(SMALL, "nets/small.net")) == expected


def test_an_open_bracket_shows_both_ends():
    expected = """\
error[syntax]: this `(` is never closed
  --> spec.net:3:17
   |
 3 |   h = x -> dense(8 -> relu
   |                 ^
...
 5 |   output y = h
   |   ------ expected `)` by here
   = help: add the missing `)`"""
    text = "net n {\n  input x: [N, 8]\n  h = x -> dense(8 -> relu\n\n  output y = h\n}"
    assert render_full(diagnose(text)) == expected


def test_a_warning_in_both_formats():
    found = diagnose(
        "net n {\n  input x: [N, 8]\n  target t: int64[N]\n  output y = x -> dense(3) -> softmax\n"
        "  loss [y, t] -> cross_entropy\n}"
    )
    headline = "warning[double-softmax]: `cross_entropy` takes logits, and applies a softmax of its own"
    rest = """
  --> spec.net:5:18
   |
 4 |   output y = x -> dense(3) -> softmax
   |                               ------- gives [N, 3]
 5 |   loss [y, t] -> cross_entropy
   |                  ^^^^^^^^^^^^^
   = help: give the loss the tensor from before `softmax`"""
    assert render_full(found) == headline + rest
    assert render_concise(found) == f"spec.net:5:18: {headline}"
