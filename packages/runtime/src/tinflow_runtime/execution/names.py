"""Device names, full and partial."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

_FIELDS = ("job", "replica", "task", "device_type", "device_index")
# The types that may be written without `device:`.
_SHORT_TYPES = frozenset({"CPU", "GPU", "TPU", "CUSTOM", "EPU"})


class DeviceSpec:
    """A device name such as `/job:localhost/replica:0/task:0/device:CPU:0`, of which any part may be left out."""

    __slots__ = ("_parts",)

    def __init__(
        self, job: Any = None, replica: Any = None, task: Any = None, device_type: Any = None, device_index: Any = None
    ) -> None:
        if device_type in ("cpu", "gpu"):
            device_type = device_type.upper()
        given = zip((str, int, int, str, int), (job, replica, task, device_type, device_index), strict=True)
        self._parts: tuple[Any, ...] = tuple([None if value is None else kind(value) for kind, value in given])

    job = property(lambda self: self._parts[0])
    replica = property(lambda self: self._parts[1])
    task = property(lambda self: self._parts[2])
    device_type = property(lambda self: self._parts[3])
    device_index = property(lambda self: self._parts[4])

    @classmethod
    def from_string(cls, spec: str) -> DeviceSpec:
        """Reads a name. The short forms `CPU`, `cpu:1` and `/cpu:1` are accepted, and `*` matches anything."""
        return _parse(spec)

    def parse_from_string(self, spec: str) -> DeviceSpec:
        """The same as `from_string`."""
        return _parse(spec)

    def to_string(self) -> str:
        """The name in canonical form."""
        address = zip(_FIELDS[:3], self._parts, strict=False)
        text = "".join(f"/{field}:{value}" for field, value in address if value is not None)
        if self.device_type is None:
            return text
        return f"{text}/device:{self.device_type}:{'*' if self.device_index is None else self.device_index}"

    def make_merged_spec(self, dev: DeviceSpec) -> DeviceSpec:
        """Combines two names field by field; where both have one, `dev` wins."""
        return DeviceSpec(*[old if new is None else new for old, new in zip(self._parts, dev._parts, strict=True)])

    def replace(self, **fields: Any) -> DeviceSpec:
        """A copy with other values for the named fields."""
        return DeviceSpec(**{**dict(zip(_FIELDS, self._parts, strict=True)), **fields})

    def matches(self, device: DeviceSpec) -> bool:
        """Whether the device of that full name meets this name, taken as a constraint."""
        return all(own in (None, "*", other) for own, other in zip(self._parts, device._parts, strict=True))

    @property
    def is_full(self) -> bool:
        """Whether every part is given, so that this names one device."""
        return None not in self._parts and "*" not in self._parts

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DeviceSpec) and self._parts == other._parts

    def __hash__(self) -> int:
        return hash(self._parts)

    def __repr__(self) -> str:
        fields = ", ".join(f"{field}={value}" for field, value in zip(_FIELDS, self._parts, strict=True))
        return f"<DeviceSpec({fields})>"


#: The name that constrains nothing.
ANYWHERE = DeviceSpec()
#: What the names of this process's devices begin with.
LOCALHOST = DeviceSpec("localhost", 0, 0)


@lru_cache(maxsize=256)
def _parse(text: str) -> DeviceSpec:
    def number(digits: str) -> int | None:
        if digits != "*" and not digits.isdecimal():
            raise ValueError(f"{digits!r} in the device name {text!r} must be a number or '*'")
        return None if digits == "*" else int(digits)

    fields: dict[str, Any] = {}
    for part in filter(None, text.split("/")):
        match part.split(":"):
            case ["job", job] if job:
                fields["job"] = job
                continue
            case ["replica" | "task" as field, digits]:
                fields[field] = number(digits)
                continue
            case ["device", kind, digits] if kind:
                pass
            case [kind, *rest] if kind.upper() in _SHORT_TYPES and len(rest) < 2:
                kind, digits = kind.upper(), rest[0] if rest else "*"
            case _:
                raise ValueError(f"{part!r} is not understood in the device name {text!r}; try '/device:CPU:0'")
        if "device_type" in fields:
            raise ValueError(f"The device name {text!r} has more than one device type")
        fields.update(device_type=kind, device_index=number(digits))
    return DeviceSpec(**fields)


def as_spec(device: Any) -> DeviceSpec:
    """Reads a string, a `DeviceSpec`, None, or anything with a device's `name`."""
    if isinstance(device, DeviceSpec):
        return device
    name = "" if device is None else getattr(device, "name", device)
    if not isinstance(name, str):
        raise ValueError(f"A device is named by a string or a DeviceSpec, not by {device!r}")
    return _parse(name)
