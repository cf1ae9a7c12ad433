"""The parser. Source text goes in; a syntax tree or syntax errors come out."""
