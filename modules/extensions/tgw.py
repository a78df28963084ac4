"""Runs a text-generation-webui `script.py` through our hooks. See docs/reference/hooks.md."""

import copy
import html
import inspect
from collections.abc import Mapping
from types import ModuleType, SimpleNamespace
from typing import Any

from modules.extensions import tgw_state
from modules.extensions.hooks import Contribution, Input, Message, Settings, Turn, hook
from modules.extensions.manifest import Manifest
from modules.extensions.tgw_import import import_script
from modules.extensions.tgw_source import check_script, refuse, setting_name

# Each of our hooks, and the script's functions that call for it. Having a hook has a cost:
# `change_output` holds a stream back.
_NEEDED_FOR = {
    "change_sampling": ("state_modifier",),
    "change_input": ("chat_input_modifier", "input_modifier"),
    "change_history": ("history_modifier",),
    "contribute_prompt": ("state_modifier",),
    "change_prefill": ("bot_prefix_modifier", "state_modifier"),
    "change_output": ("output_modifier",),
    "tab": ("ui",),
    "css": ("custom_css",),
    "js": ("custom_js",),
}


def adapt(manifest: Manifest, settings: Settings) -> object:
    """Imports it afresh. `settings` is a live view."""
    check_script(manifest.folder)
    module = import_script(manifest.folder)
    refuse((), vars(module))  # `import *` can bring one in
    script = _Script(manifest, module, settings)
    return SimpleNamespace(
        **{
            name: getattr(script, name)
            for name, functions in _NEEDED_FOR.items()
            if any(map(script.has, functions))
        }
    )


class _Script:
    def __init__(self, manifest: Manifest, module: ModuleType, settings: Settings) -> None:
        self._name, self._module, self._settings = manifest.name, module, settings
        self._applied = {name: setting.default for name, setting in manifest.settings.items()}
        if self.has("setup"):
            self._call("setup")

    def has(self, function: str) -> bool:
        return callable(getattr(self._module, function, None))

    @hook
    def change_sampling(self, turn: Turn) -> Mapping[str, Any]:
        before = tgw_state.state_for(turn)
        after = self._call("state_modifier", copy.deepcopy(before))
        if not isinstance(after, dict):
            raise TypeError(f"state_modifier gave {type(after).__name__}, not the state")
        turn.state[self._name] = after
        if turn.cast.character and after.get("context") != before["context"]:
            tgw_state.card_changes(turn)["description"] = after.get("context")
        return tgw_state.sampler_changes(before, after)

    @hook
    def change_input(self, text: str, turn: Turn) -> str | Input:
        shown = escaped = html.escape(text)
        if self.has("chat_input_modifier"):
            text, shown = self._call("chat_input_modifier", text, escaped, self._state(turn))
        text = self._modified("input_modifier", text, turn)
        return text if shown == escaped else Input(text, html.unescape(shown))

    @hook
    def change_history(self, messages: list[Message]) -> list[Message] | None:
        earlier, newest = tgw_state.split_chat(messages)
        changed = tgw_state.as_messages(
            self._call("history_modifier", tgw_state.as_history(earlier))
        )
        if changed == earlier:
            return None
        # Pairs have no place for system text, so all of it now comes first.
        system = [message for message in messages if message.role == "system"]
        return system + tgw_state.with_calls(changed + newest, messages)

    @hook
    def contribute_prompt(self, turn: Turn) -> list[Contribution]:
        state = self._state(turn)
        context = "" if turn.cast.character else state.get("context", "")
        return [Contribution(state.get("custom_system_message", "")), Contribution(context)]

    @hook
    def change_prefill(self, text: str, turn: Turn) -> str:
        changed = self._modified("bot_prefix_modifier", text, turn)
        changed += self._state(turn).get("start_with") or ""
        # A space at the end would be a token of its own, which models are not used to.
        return text if changed == text else changed.strip(" ")

    @hook
    def change_output(self, text: str, turn: Turn) -> str:
        return html.unescape(self._modified("output_modifier", html.escape(text), turn))

    @hook
    def tab(self) -> None:
        self._call("ui")

    @hook
    def css(self) -> Any:
        return self._call("custom_css")

    @hook
    def js(self) -> Any:
        return self._call("custom_js")

    def _state(self, turn: Turn) -> dict[str, Any]:
        if self._name not in turn.state:
            turn.state[self._name] = tgw_state.state_for(turn)
        state: dict[str, Any] = turn.state[self._name]
        return state

    def _modified(self, function: str, text: str, turn: Turn) -> str:
        """Older scripts take neither the state nor `is_chat`. Every reply here is a chat's."""
        if not self.has(function):
            return text
        names = inspect.signature(getattr(self._module, function)).parameters.keys()
        state = [self._state(turn)] if len(names - {"is_chat"}) == 2 else []
        result = self._call(function, text, *state, **dict.fromkeys(names & {"is_chat"}, True))
        if not isinstance(result, str):
            raise TypeError(f"{function} gave {type(result).__name__}, not text")
        return result

    def _call(self, function: str, *arguments: Any, **options: Any) -> Any:
        self._update_params()
        return getattr(self._module, function)(*arguments, **options)

    def _update_params(self) -> None:
        """Only with settings that have changed, or it would undo what the script's own UI set."""
        params, settings = getattr(self._module, "params", None), dict(self._settings)
        for key in [*params] if isinstance(params, dict) else ():
            name = setting_name(key)
            if name in settings and settings[name] != self._applied.get(name):
                self._module.params[key] = settings[name]
        self._applied |= settings
