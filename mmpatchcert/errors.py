"""The one exception that the product raises on purpose."""


class InputError(ValueError):
    """A config, file or setting cannot be used. The message names the cause and the remedy."""


class PatchTooLarge(InputError):
    """A defense could certify nothing against a patch of this size."""


def check_whole(name: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise InputError(f'{name} is a whole number, {least} or more; got {value!r}.')
