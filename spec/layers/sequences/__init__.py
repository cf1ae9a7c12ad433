"""The layers that work along a sequence: recurrence, attention and positions."""
