"""Features that need one of deep2live's extras, and the one message that asks for it."""

from collections.abc import Iterator
from contextlib import contextmanager

from deep2live.errors import InputError


def how_to_install(extra: str) -> str:
    return (
        f"Install deep2live's `{extra}` extra: repeat the command that installed deep2live, with "
        f'the extra added, as in `pip install ".[{extra}]"`.'
    )


def missing_extra(extra: str, feature: object, cause: Exception) -> InputError:
    """`feature` starts the error's sentence: a file, a command."""
    return InputError(
        f"{feature} needs a library that did not load ({cause}). {how_to_install(extra)}"
    )


@contextmanager
def needs_extra(extra: str, feature: object) -> Iterator[None]:
    """Import an extra's libraries inside this block."""
    try:
        yield
    except ImportError as error:
        raise missing_extra(extra, feature, error) from error
