"""Run with `loadstone extensions test NAME`. A hook is a plain function, so call it."""

import unittest
from pathlib import Path

import numpy as np

from loaders.hooks import import_part

app, worker = (import_part(Path(__file__).parent, part) for part in ("app", "worker"))


class OneTokenAWord:
    def encode(self, text: str) -> list[int]:
        return [["very", "good"].index(word) for word in text.split()]


class TestExtension(unittest.TestCase):
    def test_a_banned_word_cannot_be_chosen(self) -> None:
        process = worker.logits_processor(OneTokenAWord(), {"words": ["very"]})
        self.assertEqual(process([], np.array([9, 1], np.float32)).argmax(), 1)

    def test_the_instruction_reaches_the_prompt(self) -> None:
        (added,) = app.contribute_prompt({"instruction": "Be brief."})
        self.assertEqual(added.text, "Be brief.")
