"""YAML as plain values, once its shape is seen to be safe to build."""

from typing import Any

import msgspec

MAX_DEPTH = 200  # libyaml's binding recurses in C, without a limit
MAX_EXPANSION = 100  # by aliases, as a multiple of the nodes that are written out

_BAD_SCALAR = ValueError, LookupError, AttributeError, OverflowError  # PyYAML takes a scalar's tag on trust


def decode_yaml(data: bytes) -> Any:
    """Every fault of the file is a DecodeError."""
    import yaml  # most libraries are MessagePack

    try:
        _check_shape(data)
        return msgspec.yaml.decode(data)
    except (yaml.YAMLError, *_BAD_SCALAR) as error:
        raise msgspec.DecodeError(" ".join(str(error).split())) from error


def _check_shape(data: bytes) -> None:
    import yaml

    sizes: dict[str | None, int] = {}  # in nodes, by anchor
    unclosed: list[tuple[str | None, int]] = []
    written = expanded = 0
    for event in yaml.parse(data, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
        written, expanded = written + 1, expanded + 1
        if isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, expanded))
            if len(unclosed) > MAX_DEPTH:
                raise ValueError(f"it nests more than {MAX_DEPTH} deep")
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = unclosed.pop()
            sizes[anchor] = expanded - start
        elif isinstance(event, yaml.AliasEvent):
            expanded += sizes.get(event.anchor, 0)
            if expanded > MAX_EXPANSION * written:
                raise ValueError(f"its aliases make it more than {MAX_EXPANSION} times as large")
