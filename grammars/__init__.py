"""The grammars of the .net language."""
