"""The base of every error that is the input's fault and not a bug."""


class DeployvalError(Exception):
    """Says what was found, what was expected and what to do. The CLI prints it and exits 2."""


class EngineError(DeployvalError):
    """A model could not be loaded or run as asked."""


class MissingPackageError(DeployvalError):
    """An optional package is needed; the message gives the pip line."""
