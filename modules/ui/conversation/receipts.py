"""The receipts under a reply, and their replays."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass

from loaders.errors import LoadstoneError
from loaders.protocol import Progress, well_formed
from modules.chat.chats import StoredMessage
from modules.receipts.receipt import Receipt
from modules.receipts.summary import Line, summarise
from modules.services import Services
from modules.ui.conversation.actions import Action
from modules.ui.panel import macros

PROGRESS_SECONDS = 0.25


@dataclass(frozen=True)
class Slip:
    receipt: Receipt
    lines: list[Line]
    copy: str


def draw_receipts(services: Services, action: Action) -> str:
    """A reply that was continued has one for each part."""
    message = services.archive.store_of(action.chat).message(action.chat, action.message)
    if not message:
        raise LoadstoneError("That message is no longer in this chat.", "stale_chat")
    found = []
    for receipt_id in message.receipts:
        with suppress(LoadstoneError):  # a chat that was exported alone comes without them
            found.append(services.ledger.find(receipt_id))
    slips = [Slip(each, summarise(each), json.dumps(each.as_json(), indent=2)) for each in found]
    return well_formed(macros("receipts").slips(slips, caution(message, found) if found else ""))


def caution(message: StoredMessage, receipts: list[Receipt]) -> str:
    """Whatever in the text on show is not the model's own, as these receipts have it."""
    parts = [each.texts for each in receipts if each.texts]
    if "".join(part.written.text for part in parts) == message.for_model:
        is_as_written = message.content == message.for_model
        return "" if is_as_written else "The text on show was changed after the model wrote it."
    if parts and parts[-1].request.prefill + parts[-1].written.text == message.for_model:
        return "The reply’s start was edited or came from elsewhere. The model wrote only the rest."
    return "The text on show is not what this receipt records."


async def replay_lines(services: Services, receipt_id: str) -> AsyncIterator[dict[str, object]]:
    """It belongs to its page, and ends when that hangs up."""
    draw, latest = macros("receipts"), Progress("Finding the model")

    def report(progress: Progress) -> None:
        nonlocal latest
        latest = progress

    replay = await asyncio.to_thread(services.replay, receipt_id, report)
    running = asyncio.create_task(asyncio.to_thread(replay.run, {}))
    running.add_done_callback(lambda task: task.cancelled() or task.exception())  # counts as seen
    try:
        while not running.done():
            yield {"html": str(draw.replaying(latest))}
            await asyncio.wait([running], timeout=PROGRESS_SECONDS)
        yield {"html": well_formed(draw.verdict(running.result()))}
    finally:
        replay.cancel()
