"""Reading a strict settings file."""

import tomllib
from pathlib import Path

from pydantic import BaseModel, ValidationError

from deep2live.errors import InputError


def read_toml[Settings: BaseModel](path: Path, model: type[Settings]) -> Settings:
    """Validators find the file's folder in their context."""
    try:
        fields = tomllib.loads(path.read_text("utf-8-sig"))
        return model.model_validate(fields, context={"folder": path.resolve().parent})
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(
            f"{path} is not valid TOML ({error}). Save it as UTF-8, and put a path that has "
            "backslashes in 'single quotes'."
        ) from error
    except ValidationError as error:
        raise InputError.from_validation(f"{path} needs correcting", error) from error
