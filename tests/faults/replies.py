"""Kills the app or its worker during a reply, with this file in the place of the page."""

import json
import random
import re
import time
from collections import Counter
from contextlib import ExitStack

from tests.faults.wreckage import check_databases, copy_of, kill_outright, worker_of
from tests.support.extensions import write_extension
from tests.support.product import Server

MOST_SECONDS_LOST = 2
LATEST_KILL_SECONDS = 5
# Twenty letters a second, which Markdown leaves alone. It never ends unless asked to be brief.
PACER = """
    import time

    @hook
    def logits_processor(request, tokenizer):
        letters, count = [tokenizer.encode(each)[0] for each in "qxz"], iter(range(9999))

        def process(token_ids, logits):
            time.sleep(0.05)
            is_over = next(count) == 3 and request.messages[-1].content.startswith("Be brief")
            logits[:] = float("-inf")
            logits[tokenizer.encode("</s>") if is_over else letters] = 0
            return logits

        return process
"""
_REPLY = "SELECT content, status FROM messages WHERE id = ?"
_QUESTIONS = "SELECT content FROM messages WHERE role = 'user' ORDER BY id"
_MARKS = {"app": "closed before this reply was finished", "worker": "stopped unexpectedly"}


class Page:
    def __init__(self):
        self.server, self.chat, self.last, self.accepted = None, "", None, []

    def send(self, text):
        action = {"name": "send", "chat": self.chat, "last": self.last, "text": text}
        answer = self.server.http.post("/conversation/act", json=action).json()
        assert "problem" not in answer, answer
        self.chat = answer["chat"]
        self.accepted.append(text)

    def watch(self):
        """Each drawing of the last row, until no reply is running."""
        is_replying = True
        while is_replying:
            sight = {"chat": self.chat}
            with self.server.http.stream("POST", "/conversation/watch", json=sight) as response:
                for frame in map(json.loads, response.iter_lines()):
                    self.last = frame.get("last", self.last)
                    is_replying = frame.get("replying", is_replying)
                    if rows := frame["rows"]:
                        yield rows[max(rows, key=int)][1]

    def settled_row(self):
        return list(self.watch())[-1]


def kill_during_replies(model, victims, seed, scratch):
    page, data, tally = Page(), scratch / "data", Counter(landed=0)
    flags = "--model", model, "--extensions", write_extension(scratch / "pacer", worker=PACER)
    with ExitStack() as servers:
        page.server = servers.enter_context(Server(*flags, data=data))
        for trial, victim in enumerate(victims):
            page.send(f"Go on for ever, {trial}.")
            share = (trial + random.Random(f"{seed} {trial}").random()) / len(victims)
            seen = _watch_for(page, share * LATEST_KILL_SECONDS)  # ever later, to cover it all
            reply_id, killed_at = page.last, time.monotonic()
            if victim == "app":
                tally["processes that ended with it"] += kill_outright(page.server.process)
                check_databases(data)
                page.server = servers.enter_context(Server(*flags, data=data))
            else:
                worker_of(page.server.process).kill()
            row = page.settled_row()
            with copy_of(data / "loadstone.db") as ask:
                ((text, status),) = ask(_REPLY, reply_id)
                assert [each for (each,) in ask(_QUESTIONS)] == page.accepted
            assert status == {"app": "writing", "worker": "failed"}[victim]
            assert (_MARKS[victim] in row, _letters(row)) == (True, text), row
            lost = [killed_at - at for at, letters in seen if not text.startswith(letters)]
            assert max(lost, default=0) <= (MOST_SECONDS_LOST if victim == "app" else 0)
            tally["most ms lost"] = max(tally["most ms lost"], int(1000 * max(lost, default=0)))
            tally["landed"] += 1
            tally["with text on the page"] += bool(seen[-1][1])

            page.send(f"Be brief, {trial}.")
            row = page.settled_row()
            assert (len(_letters(row)), 'class="problem"' in row) == (3, False), row
    check_databases(data)
    return tally


def _watch_for(page, seconds):
    """The reply's text as the page had it, and when."""
    seen, deadline = [], time.monotonic() + seconds
    for row in page.watch():
        seen.append((time.monotonic(), _letters(row)))
        if time.monotonic() > deadline:
            return seen
    raise AssertionError(f"The reply ended by itself: {row}")


def _letters(row):
    return "".join(re.findall(r"<p[^>]*>([qxz]+)<", row))
