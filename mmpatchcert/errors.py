"""The one exception that the product raises on purpose."""


class InputError(ValueError):
    """A config, file or setting cannot be used. The message names the cause and the remedy."""
