"""What another Loadstone takes: every sampler, under our own names."""

from loaders.sampling import Sampling
from loaders.server_dialect import Route, ServerDialect, same_names
from loaders.settings import declared

DIALECT = ServerDialect(
    "Loadstone",
    owner="loadstone",
    samplers={
        **same_names(*declared(Sampling), "xtc_threshold", "dry_base", "dry_allowed_length"),
        **same_names("dry_sequence_breakers", "dry_range"),
        "dry_multiplier": lambda s: {"dry_multiplier": s.extra.get("dry_multiplier", 0)},
        "xtc_probability": lambda s: {"xtc_probability": s.extra.get("xtc_probability", 0)},
    },
    health="/health",
    tokenise=Route("/manage/tokenise", "text", "tokens"),
    with_bos={},
    spell=Route("/manage/detokenise", "tokens", "text"),
    parts_reasoning=True,
)
