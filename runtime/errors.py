"""What shieldc raises and warns with."""


class ShieldError(ValueError):
    """A mistake in the rules, the options, a file or a tensor. The message says which, and where."""

    __module__ = "shieldc"  # Pickles name the class, and must outlive any move of this file.


class ShieldWarning(UserWarning):
    """Input that compiles but may not mean what its author intended."""

    __module__ = "shieldc"
