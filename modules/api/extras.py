"""The fields that Loadstone adds to every protocol's request for a reply."""

from collections.abc import Mapping
from typing import Any

from pydantic import ConfigDict

from loaders.sampling import Sampling
from loaders.settings import Setting, declared, listed
from modules.api.bodies import Body
from modules.chat.chats import Setup
from modules.extensions.host import Extensions

_SCHEMAS: dict[type, dict[str, Any]] = {
    bool: {"type": "boolean"},
    int: {"type": "integer"},
    float: {"type": "number"},
    str: {"type": "string"},
    tuple: {"type": ["array", "string"], "items": {"type": "string"}},
    list: {"type": "array", "items": {"type": "number"}},
    set: {"type": "array", "items": {"type": "integer", "minimum": 0}},
    dict: {"type": "object", "additionalProperties": {"type": "number"}},
}


def described(setting: Setting) -> dict[str, Any]:
    """As a JSON schema. It has no default, since the preset gives that."""
    schema = {"type": ["object", "string"]} if setting.syntax == "json" else _SCHEMAS[setting.kind]
    limits: dict[str, Any] = {"enum": list(setting.choices) or None}
    if setting.kind in (int, float):
        limits = {"minimum": setting.minimum, "maximum": setting.maximum}
    stated = {name: limit for name, limit in limits.items() if limit is not None}
    return {**schema, **stated, "description": setting.help}


def extensions_fields(extensions: Extensions) -> dict[str, Any]:
    """For a route's `openapi_extra`: the sampler settings of the extensions that are here now."""
    fields = {name: described(each) for name, each in extensions.sampler_settings.items()}
    return {"requestBody": {"content": {"application/json": {"schema": {"properties": fields}}}}}


def unknown_fields(values: Mapping[str, Any], extensions: Extensions) -> list[str]:
    """A warning, if there are any. Clients send other servers' fields, so it is no error."""
    settings = declared(Sampling) | extensions.sampler_settings
    known = {word for name, setting in settings.items() for word in (name, *setting.aliases)}
    unknown = [name for name in values if name not in known]
    return [f"These fields are unknown, and had no effect: {listed(unknown)}."] if unknown else []


def _add_samplers(schema: dict[str, Any]) -> None:
    for name, setting in declared(Sampling).items():
        schema["properties"].setdefault(name, described(setting))


class ReplyBody(Body):
    """Samplers are checked by their own declarations, so here they are undeclared extras."""

    model_config = ConfigDict(extra="allow", json_schema_extra=_add_samplers)

    model: str = ""
    """A library name loads that model. Any other name goes to the loaded one."""
    stream: bool = False
    """Send the reply as server-sent events while it is written."""
    preset: str | None = None
    """The preset that other fields change. Unset, the character's, or else the default."""
    character: str | None = None
    """The name or id of the character who answers."""
    persona: str | None = None
    """The name or id of the persona who asks."""

    def setup(self, thinking: str | None = None) -> Setup:
        return Setup(self.character, self.persona, self.preset, thinking=thinking)

    def sampler_values(self) -> dict[str, Any]:
        """For `Ask.values`."""
        return dict(self.model_extra or {})
