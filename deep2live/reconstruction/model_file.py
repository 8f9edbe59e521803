"""A model is one ONNX file: the graph, its weights by name, and a record of how it was made."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import onnx
from google.protobuf.message import DecodeError
from pydantic import BaseModel, NonPositiveFloat, PositiveFloat, ValidationError

from deep2live.arrays import Array
from deep2live.errors import InputError

SHIPPED_MODEL = Path(__file__).parent / "models" / "deep2live.onnx"
SHIPPED_VOLUME_MODEL = SHIPPED_MODEL.with_name("volume.onnx")
METADATA_KEY = "deep2live"
type Architecture = Literal["live", "paper", "plain", "volume", "volume-paper"]


class Int8Range(BaseModel, frozen=True):
    """The least and the most that one convolution sees, and gives."""

    input: tuple[NonPositiveFloat, PositiveFloat]
    output: tuple[NonPositiveFloat, PositiveFloat]


class ModelInfo(BaseModel, frozen=True):
    version: Literal[1, 2] = 2
    architecture: Architecture
    input_channels: int
    made_by: dict[str, Any]
    int8_ranges: dict[str, Int8Range] = {}  # by the names of the filters that may run in 8 bits

    @property
    def takes_stacks(self) -> bool:
        return self.architecture.startswith("volume")

    @property
    def gives_uncertainty(self) -> bool:
        return self.version >= 2 and self.architecture in ("live", "volume")

    @property
    def free_axes(self) -> dict[str, int]:
        """The input's axes of any size, by name, counted from its last."""
        planes = {"volume": {"planes": -4}, "volume-paper": {"planes": -3}}
        return planes.get(self.architecture, {}) | {"height": -2, "width": -1}


@dataclass(frozen=True)
class Model:
    content: bytes
    info: ModelInfo

    @classmethod
    def load(cls, path: Path = SHIPPED_MODEL) -> Self:
        try:
            content = path.read_bytes()
            graph = onnx.load_model_from_string(content)
            metadata = {entry.key: entry.value for entry in graph.metadata_props}
            info = ModelInfo.model_validate_json(metadata[METADATA_KEY])
        except (DecodeError, KeyError) as error:
            raise InputError(
                f"{path} is not a deep2live model. Make one with `deep2live train`, or convert "
                "a DEEP² checkpoint with `deep2live import-model`."
            ) from error
        except ValidationError as error:
            raise InputError(f"{path} is from a newer deep2live. Upgrade to use it.") from error
        if any(map(onnx.external_data_helper.uses_external_data, graph.graph.initializer)):
            raise InputError(f"{path} refers to other files. Use a model that holds its weights.")
        return cls(content, info)

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.content).hexdigest()

    def in_float32(self) -> Self:
        return replace(self, info=self.info.model_copy(update={"int8_ranges": {}}))

    def graph(self) -> onnx.ModelProto:
        return onnx.load_model_from_string(self.content)

    def weights(self) -> dict[str, Array]:
        return {w.name: onnx.numpy_helper.to_array(w) for w in self.graph().graph.initializer}
