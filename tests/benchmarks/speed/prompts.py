"""What is asked. Every prompt opens in a way of its own, so that no cache has its start."""

import random
import re

from modules.evaluation.load_test.workload import WORDS

CODE = '''\
def restock(items, orders, minimum=5):
    """Work out what must be bought once the orders have gone out."""
    levels = {item["name"]: item["count"] for item in items}
    for order in orders:
        if order["name"] not in levels:
            raise KeyError(f"Unknown item: {order['name']}")
        levels[order["name"]] -= order["amount"]
    wanted = []
    for name, level in sorted(levels.items()):
        if level < minimum:
            wanted.append({"name": name, "amount": minimum - level})
    print(f"{len(wanted)} of {len(levels)} items are running low")
    return wanted
'''
PASSAGE = (
    "The ferry to Harrow Island leaves the north pier at seven each morning, unless the wind is "
    "above force six. Passengers with bicycles should board first, and tie them to the rail behind "
    "the wheelhouse. The crossing takes fifty minutes, and passes close to the old lighthouse, "
    "where seals often lie on the rocks at low tide. There is no shop on the island, so visitors "
    "must bring their own food and water. Dogs are welcome, but have to stay on a lead between "
    "April and July, when the terns are nesting. The last boat returns at half past five, and "
    "anyone who misses it can shelter in the stone hut beside the landing until the next day."
)
EDITS = {
    "Editing code": "Rename the function restock to reorder. Give the whole code, and nothing "
    f"else.\n\n```python\n{CODE}```",
    "Quoting a passage": f'"{PASSAGE}"\n\nRepeat the text above exactly, word for word.',
}
RUN = 4  # words and signs in a row that count as copied


class Prompts:
    def __init__(self):
        self._dice = random.Random(0)
        self._tickets = iter(self._dice.sample(range(10_000, 100_000), 90_000))

    def system(self):
        return f"{next(self._tickets)} is this chat's number. Be helpful."

    def asking(self, text):
        return [{"role": "system", "content": self.system()}, {"role": "user", "content": text}]

    def story(self):
        """It gives speculation nothing to copy."""
        return self.asking("Tell a long story of a {} and a {}.".format(*self._words(2)))

    def stories(self, count):
        return [self.story() for _ in range(count)]

    def seed(self):
        return self._dice.randrange(2**31)

    def filler(self, server, tokens):
        """A text of that many of the server's tokens."""
        sentence = "The {} by the {} was older than the {}, and the {} lay beyond the {}."
        text = " ".join(sentence.format(*self._words(5)) for _ in range(tokens // 10 + 1))
        found = server.post("/manage/tokenise", text=f"{next(self._tickets)}. {text}")["tokens"]
        return server.post("/manage/detokenise", tokens=found[:tokens])["text"]

    def _words(self, count):
        return self._dice.sample(WORDS, count)


def copied_share(messages, reply):
    """Of the reply, what stands in a run that the prompt has, or the reply had before."""
    before = _parts(" ".join(each["content"] for each in messages))
    parts, seen, copied = before + _parts(reply), set(), set()
    for start in range(len(parts) - RUN + 1):
        run = tuple(parts[start : start + RUN])
        if run in seen and start >= len(before):
            copied.update(range(start, start + RUN))
        seen.add(run)
    return len(copied) / max(1, len(parts) - len(before))


def _parts(text):
    return re.findall(r"\w+|\S", text)
