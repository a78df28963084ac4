"""The samplers that vLLM and SGLang take alike. Standard library only."""

from loaders.errors import LoadstoneError
from loaders.sampling import Sampling
from loaders.server_dialect import Fields, Sent, as_response_format, bans_as_bias

SMALLEST_TOP_P = 1e-9  # they refuse 0, and this too keeps only the likeliest token


def within(server: str, name: str, least: float, most: float) -> Sent:
    def sent(settings: Sampling) -> Fields:
        if not least <= (value := getattr(settings, name)) <= most:
            message = f"On {server}, {name} must be from {least} to {most}, not {value}."
            raise LoadstoneError(message, "invalid_request")
        return {name: value}

    return sent


def small_seed(settings: Sampling) -> Fields:
    """Theirs are signed, and to vLLM -1 means none. So ours loses its 64th bit."""
    seed = settings.seed
    return {} if seed is None or seed < 0 else {"seed": seed % 2**63}


def shared_samplers(server: str) -> dict[str, Sent]:
    return {
        "top_p": lambda settings: {"top_p": max(settings.top_p, SMALLEST_TOP_P)},
        "min_p": "min_p",
        "max_tokens": "max_tokens",
        "stop": "stop",
        "presence_penalty": within(server, "presence_penalty", -2, 2),
        "frequency_penalty": within(server, "frequency_penalty", -2, 2),
        "logit_bias": "logit_bias",
        "banned_tokens": bans_as_bias,
        "ban_eos_token": "ignore_eos",
        "json_schema": as_response_format,
    }
