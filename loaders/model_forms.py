"""The form that a model's JSON files must have for the code that reads them. Standard library only.

A form is a type, a predicate, a tuple of forms to choose from, a list of one form, or a dict of
them. In a dict, a key that ends in ? may be absent or empty, and * stands for every key. Whatever
a form does not name may be anything.
"""

from typing import Any

Form = Any


def misfit(value: Any, form: Form) -> str | None:
    """The way to the first part that is not of its form, such as .model.vocab."""
    if isinstance(form, dict):
        return _misfit_in_object(value, form) if isinstance(value, dict) else ""
    if isinstance(form, list):
        if not isinstance(value, list):
            return ""
        return next((found for each in value if (found := misfit(each, form[0])) is not None), None)
    if isinstance(form, tuple):
        return None if any(misfit(value, each) is None for each in form) else ""
    return None if (type(value) is form if isinstance(form, type) else form(value)) else ""


def _misfit_in_object(values: dict[str, Any], form: dict[str, Form]) -> str | None:
    for key, inner in form.items():
        for name in values if key == "*" else [key.removesuffix("?")]:
            is_excused = key.endswith("?") and not values.get(name)
            if not is_excused and (found := misfit(values.get(name), inner)) is not None:
                return f".{name}{found}"
    return None


def is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**63


def _is_merge(value: Any) -> bool:
    pair = value.split(" ") if isinstance(value, str) else value
    return isinstance(pair, list) and len(pair) == 2 and type(pair[0]) is type(pair[1]) is str


def _is_post_processor(value: Any) -> bool:
    match value:
        case {"type": "Sequence", "processors": list(steps)}:
            return all(map(_is_post_processor, steps))
        case {"type": "TemplateProcessing", "single": [dict(), *_]}:
            return True
        case {"type": str(kind)}:
            return kind not in ("Sequence", "TemplateProcessing")
    return False


def _has_ids_for_keys(value: Any) -> bool:
    is_sound = misfit(value, {"*": {"content": str}}) is None
    return is_sound and all(key.isdecimal() and len(key) < 10 for key in value)


_ROPE = {"full_attention?": dict, "sliding_attention?": dict}
_TEXT_CONFIG = {
    "rope_parameters?": _ROPE,
    "rope_scaling?": _ROPE,
    "quantization_config?": dict,
    "layer_types?": [str],
    "auto_map?": {"AutoModelForCausalLM?": str},
}
_NAMED_TOKENS = dict.fromkeys(("bos_token?", "eos_token?"), (str, {"content": str}))
_TEMPLATE = {"chat_template?": (str, [{"name": str, "template": str}], dict)}
_INDEX = {"weight_map?": {"*": str}}

BY_NAME: dict[str, Form] = {
    "config.json": _TEXT_CONFIG | {"text_config?": _TEXT_CONFIG},
    "model.safetensors.index.json": _INDEX,
    "pytorch_model.bin.index.json": _INDEX,
    "tokenizer.json": {
        "model": {"vocab": ({"*": is_count}, list), "merges?": [_is_merge]},
        "added_tokens": [{"id": is_count, "content": str, "special": bool}],
        "post_processor?": _is_post_processor,
    },
    "tokenizer_config.json": {
        **_NAMED_TOKENS,
        **_TEMPLATE,
        "added_tokens_decoder?": _has_ids_for_keys,
        "additional_special_tokens?": list,
    },
    "special_tokens_map.json": _NAMED_TOKENS,
    "added_tokens.json": {"*": is_count},
    "chat_template.json": _TEMPLATE,
}
