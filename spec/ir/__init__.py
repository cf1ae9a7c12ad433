"""The intermediate representation: typed graphs of primitives, symbolic sizes, and the checked net."""
