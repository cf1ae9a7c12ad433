"""Ways to look at a net or a run: summaries, drawings, differences and reports."""
