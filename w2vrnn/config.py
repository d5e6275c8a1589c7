"""What was resolved from a user's settings and a preset. A network's config is stored in its file."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

import msgspec

Count = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]
Amount = Annotated[float, msgspec.Meta(ge=0, lt=2**62)]


class Config(msgspec.Struct, frozen=True):
    """A field that is added later needs a default, which is what files without it get."""

    @classmethod
    def take(cls, values: Mapping[str, Any]) -> Self:
        """From those of the `values` that are named as fields. Their types and bounds are checked."""
        return msgspec.convert(values, cls)

    def as_dict(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self)
