"""Features that need one of deep2live's extras, and the one message that asks for it."""

from collections.abc import Iterator
from contextlib import contextmanager

from deep2live.errors import InputError


def how_to_install(extra: str) -> str:
    return (
        f"Install deep2live's `{extra}` extra: repeat the command that installed deep2live, with "
        f'the extra added, as in `pip install ".[{extra}]"`.'
    )


@contextmanager
def needs_extra(extra: str, feature: object) -> Iterator[None]:
    """Import inside this block. `feature` starts the error's sentence: a file, a command."""
    try:
        yield
    except ImportError as error:
        raise InputError(
            f"{feature} needs a library that did not load ({error}). {how_to_install(extra)}"
        ) from error
