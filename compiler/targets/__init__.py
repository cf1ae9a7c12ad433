"""Targets. A graph goes in; the form of it that runs best on one kind of device comes out."""
