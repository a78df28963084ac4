"""What vLLM makes of the OpenAI API."""

from loaders.engines.server_samplers import shared_samplers, small_seed, within
from loaders.server_dialect import Route, Sent, ServerDialect

NAME = "vLLM"


def _constraint(name: str) -> Sent:
    def sent(settings: object) -> dict[str, object]:
        return {"structured_outputs": {name: text}} if (text := getattr(settings, name)) else {}

    return sent


DIALECT = ServerDialect(
    NAME,
    owner="vllm",
    samplers={
        **shared_samplers(NAME),
        "temperature": within(NAME, "temperature", 0, 2),
        "top_k": lambda settings: {"top_k": max(settings.top_k, 0)},
        "repetition_penalty": "repetition_penalty",
        "seed": small_seed,
        "regex": _constraint("regex"),
        "grammar": _constraint("grammar"),
    },
    health="/health",
    tokenise=Route("/tokenize", "prompt", "tokens", {"add_special_tokens": False}),
    spell=Route("/detokenize", "tokens", "prompt"),
    render=Route("/tokenize", "messages", "tokens"),
    continues={"continue_final_message": True, "add_generation_prompt": False},
    continues_user=True,
    template_values="chat_template_kwargs",
    echoes_odds=True,
)
