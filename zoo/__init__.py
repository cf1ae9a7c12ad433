"""The specs that ship with netc."""
