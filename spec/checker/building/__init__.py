"""The state of one net's build. Takes steps, weights and problems as they arise, and keeps them in limits."""
