"""Errors and warnings about a spec. Problems and their places go in; text for people comes out."""
