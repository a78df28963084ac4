"""Asks the model about rows, all with the settings that the job began with."""

from dataclasses import replace
from functools import partial

from loaders.errors import LoadstoneError
from loaders.protocol import Delta, Done, Message
from modules.chat.ask import Ask
from modules.chat.replies import Replies
from modules.chat.reply import Reply
from modules.evaluation.batch.rows import BAD_ROW, Record, Row
from modules.evaluation.batch.settings import changes, describe_settings, job_seed
from modules.evaluation.batch.window import Started
from modules.progress import Report
from modules.serving.loaded import Loaded


class Asker:
    def __init__(self, replies: Replies, ask: Ask, loaded: Loaded, report: Report) -> None:
        self._replies, self._ask, self._loaded = replies, ask, loaded
        self._settled = replies.settle(ask, loaded.model)
        self._seed = job_seed(self._settled)
        self._describe = partial(describe_settings, replies, self._settled, report)
        self.settings = self._describe(loaded)
        self.slots = loaded.backend.capabilities.slots

    def start(self, row: Row) -> Started:
        if row.problem:
            raise LoadstoneError(row.problem, BAD_ROW)
        reply = self._reply(row.messages, seed=row.seed(self._seed))
        return Started(reply.ended, partial(_record, row, reply), reply.cancel)

    def try_model(self) -> None:
        """Raises what would keep any row from being answered."""
        list(self._reply((Message("user", "Hi"),), max_tokens=1))

    def _reply(self, messages: tuple[Message, ...], **sampling: int) -> Reply:
        usual = self._settled.sampling
        changed, is_drawn = usual.but(**sampling), usual.seed is None
        settled = replace(self._settled, sampling=changed, is_seed_drawn=is_drawn)
        reply = self._replies.start(replace(self._ask, messages=messages, settled=settled))
        if reply.loaded.backend is not self._loaded.backend:  # loaded again, after a crash
            if found := changes(self.settings, self._describe(reply.loaded))[0]:
                reply.cancel()
                message = f"The model came back with other settings: {'; '.join(map(str, found))}."
                raise LoadstoneError(message, "settings_changed")
            self._loaded = reply.loaded
        return reply


def _record(row: Row, reply: Reply) -> Record:
    *events, done = reply
    assert isinstance(done, Done)
    if done.finish_reason == "cancelled":
        raise LoadstoneError("The reply was broken off.", "cancelled")
    deltas = [event for event in events if isinstance(event, Delta)]
    if_any = {
        "reasoning": "".join(delta.reasoning for delta in deltas),
        "warnings": reply.loaded.warnings + done.warnings,
    }
    return row.record(
        text="".join(delta.text for delta in deltas),
        **{name: value for name, value in if_any.items() if value},
        finish_reason=done.finish_reason,
        usage={"prompt_tokens": done.prompt_tokens, "completion_tokens": done.completion_tokens},
        seed=done.seed,
        receipt=reply.receipt and reply.receipt.id,
    )
