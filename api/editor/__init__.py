"""The formatter and the language server."""
