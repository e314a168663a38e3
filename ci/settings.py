"""Composes the presets named in TINFLOW_CI into one job's settings."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, permutations
from pathlib import Path

from ci.errors import ReleaseError

PRESETS = Path(__file__).with_name("presets")
VARIABLE = "TINFLOW_CI"
PREFIX = f"{VARIABLE}_"

_LAYERS = ["defaults", "python", "platform", "modifier"]
_FIELDS = {
    "layer": (str, "a quoted string"),
    "set": (dict, "a table"),
    "append": (dict, "a table"),
    "conflicts": (list, "a list"),
    "last": (bool, "true or false, without quotes"),
}
# A user's name or a query in a URL is how a password or a signed token would end up in a log.
_SECRET_IN_URL = re.compile(r"://[^/\s]*@|://\S*(:\S*@|\?)")


@dataclass(frozen=True)
class Preset:
    """One TOML file. A preset marked `last` is applied after the others, wherever it is listed."""

    name: str
    layer: str
    set: dict[str, str] = field(default_factory=dict)
    append: dict[str, str] = field(default_factory=dict)
    conflicts: list[str] = field(default_factory=list)
    last: bool = False

    @classmethod
    def load(cls, name: str, folder: Path = PRESETS) -> "Preset":
        """Reads the preset called `name`."""
        known = sorted(path.stem for path in folder.glob("*.toml"))
        if name not in known:
            raise ReleaseError(f"there is no preset {name!r}; there are {', '.join(known)}")
        try:
            fields = tomllib.loads((folder / f"{name}.toml").read_text(encoding="utf-8-sig"))
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise ReleaseError(f"preset {name} is malformed: {error}") from error
        for key, value in fields.items():
            if key not in _FIELDS:
                raise ReleaseError(f"preset {name} has the key {key!r}, which is not one of {list(_FIELDS)}")
            if not isinstance(value, _FIELDS[key][0]):
                raise ReleaseError(f"preset {name} must give {key} as {_FIELDS[key][1]}")
        if "layer" not in fields:
            raise ReleaseError(f"preset {name} must name its layer, one of {_LAYERS}")
        preset = cls(name, **fields)
        if unknown := [other for other in preset.conflicts if other not in known]:
            raise ReleaseError(f"preset {name} conflicts with {unknown[0]!r}, which is not a preset")
        if preset.layer not in _LAYERS:
            raise ReleaseError(f"preset {name} has the layer {preset.layer!r}, which is not one of {_LAYERS}")
        if unquoted := [key for key, value in (preset.set | preset.append).items() if not isinstance(value, str)]:
            raise ReleaseError(f"preset {name} must give {unquoted[0]} as a quoted string")
        return preset


@dataclass(frozen=True)
class Settings:
    """The resolved settings, and which presets and overrides they came from."""

    presets: tuple[str, ...]
    values: Mapping[str, str]
    overridden: frozenset[str]

    def __getitem__(self, name: str) -> str:
        if name not in self.values:
            raise ReleaseError(f"{name} is not a declared setting")
        return self.values[name]

    def on(self, name: str) -> bool:
        """Tells whether a switch is on."""
        return self[name] == "1"

    def words(self, name: str) -> list[str]:
        """Returns the items of a list."""
        return self[name].split()

    def __str__(self) -> str:
        lines = [f"Presets: {', '.join(self.presets) or '(none)'}"]
        for name, value in self.values.items():
            origin = f"  (from {PREFIX}{name})" if name in self.overridden else ""
            lines.append(f"  {name:<20} {value or '-'}{origin}")
        return "\n".join(lines)


def preset_names(text: str) -> list[str]:
    """Splits a list as TINFLOW_CI holds it."""
    return text.replace(",", " ").split()


def resolve(environ: Mapping[str, str], folder: Path = PRESETS) -> Settings:
    """Applies the defaults, the presets that `environ` lists and its overrides, in that order."""
    names = preset_names(environ.get(VARIABLE, ""))
    presets = [Preset.load(name, folder) for name in ["defaults", *names]]
    _check_combination(presets)
    overrides = {name.removeprefix(PREFIX): value for name, value in environ.items() if name.startswith(PREFIX)}
    values = dict.fromkeys(presets[0].set, "")
    if unknown := sorted(overrides.keys() - values.keys()):
        raise ReleaseError(f"{PREFIX}{unknown[0]} overrides no declared setting; {folder / 'defaults.toml'} lists them")

    for preset in sorted(presets, key=lambda preset: preset.last):
        for changes, appends in ((preset.set, False), (preset.append, True)):
            for name, text in changes.items():
                if name not in values:
                    raise ReleaseError(f"preset {preset.name} sets {name}, which is not a declared setting")
                # References see the overrides, so that moving a root moves all that is below it.
                value = _expand(text, values | overrides, preset)
                values[name] = f"{values[name]} {value}".strip() if appends else value
    values |= overrides
    for name, value in values.items():
        if _SECRET_IN_URL.search(value):
            raise ReleaseError(
                f"{name} has credentials or a query in a URL. Settings are logged, so they hold no secret"
            )
    return Settings(tuple(names), values, frozenset(overrides))


def without_uploads(environ: Mapping[str, str], extra_presets: Sequence[str] = ()) -> dict[str, str | None]:
    """Returns the changes to `environ` after which no job can upload. None removes a variable."""
    names = dict.fromkeys([*preset_names(environ.get(VARIABLE, "")), *extra_presets, "no_upload"])
    # An override would beat the preset.
    return {VARIABLE: ",".join(names)} | {PREFIX + name: None for name in Preset.load("no_upload").set}


def _check_combination(presets: Sequence[Preset]) -> None:
    for earlier, later in pairwise(presets):
        if _LAYERS.index(later.layer) < _LAYERS.index(earlier.layer):
            raise ReleaseError(
                f"{later.name} must come before {earlier.name}: the order is Python, then platforms, then modifiers"
            )
    for one, other in permutations(presets, 2):
        if one.name == other.name:
            raise ReleaseError(f"{one.name} is listed twice")
        if other.name in one.conflicts or one.layer == other.layer == "python":
            raise ReleaseError(f"{one.name} conflicts with {other.name}")


def _expand(text: str, values: Mapping[str, str], preset: Preset) -> str:
    def value_of(reference: re.Match[str]) -> str:
        if not values.get(reference[1]):
            raise ReleaseError(f"preset {preset.name} refers to {reference[1]}, which nothing before it has set")
        return values[reference[1]]

    return re.sub(r"\$\{(\w+)\}", value_of, text)
