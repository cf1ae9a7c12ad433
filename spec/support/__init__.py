"""Plumbing that every part uses: the root error, atomic files, and netc's own folders."""
