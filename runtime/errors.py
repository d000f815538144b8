"""What shieldc raises and warns with."""


class ShieldError(ValueError):
    """A mistake in the rules, the options, a file or a tensor. The message says which, and where."""


class ShieldWarning(UserWarning):
    """Input that compiles but may not mean what its author intended."""
