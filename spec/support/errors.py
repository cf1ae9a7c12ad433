"""The root of every error that is the fault of the user's input rather than of netc."""


class NetcError(Exception):
    """Bad input: a spec, weights, data or a path. The command line prints it without a traceback."""

    def __init__(self, message: str, help: str | None = None) -> None:
        super().__init__(message if help is None else f"{message}\nhelp: {help}")
        self.message = message
        self.help = help
