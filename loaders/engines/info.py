"""What an engine says of itself, where its library sets no limits of its own."""

from loaders.memory import BATCH_LIMIT, SLOTS
from loaders.protocol import Load
from loaders.runtime.engine import EngineInfo, Vocabulary


def info_for(
    request: Load,
    vocabulary: Vocabulary,
    *,
    slots: int = SLOTS,
    can_batch: bool = False,
    can_rewind: bool = True,
) -> EngineInfo:
    return EngineInfo(
        context=request.ctx_size,
        slots=slots,
        batch_limit=BATCH_LIMIT,
        can_batch=can_batch,
        can_rewind=can_rewind,
        vocabulary=vocabulary,
        cache_type=request.cache_type,
    )
