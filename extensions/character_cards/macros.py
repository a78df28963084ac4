"""Expands {{macros}}, in one pass: what a macro gives is never searched for more."""

import re
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from random import Random

from modules.extensions.hooks import LoadstoneError

from .scene import Scene

WORK_LIMIT = 2_000_000  # characters that one reply's macros may read and write
NESTING_LIMIT = 20

_BRACES = re.compile(r"\{\{(?!\{)|\}\}")
_OLD_NAMES = re.compile("<(user|bot|char)>", re.IGNORECASE)
_TRIM = re.compile(r"(?<!\n)\n*(?:\{\{trim\}\}\n*)+", re.IGNORECASE)
_CALL = re.compile(r"\s*(//|\w*)\s*(?:::?)?(.*)", re.DOTALL)
_DICE = re.compile(r"(?:(\d{0,3})d)?([1-9]\d{0,8})([-+]\d{1,9})?", re.IGNORECASE)
_FIELDS = {
    "description": "description",
    "personality": "personality",
    "scenario": "scenario",
    "mesexamples": "mes_example",
    "mesexamplesraw": "mes_example",
    "charprompt": "system_prompt",
    "charjailbreak": "post_history_instructions",
}
_CLOCK = "\ufdd2"  # a noncharacter, which marks where a lasting text tells the time
_SENTENCE_END = re.compile(r"(?<=[.!?] )|(?<=[\n。])")
_CHANGING = re.compile(
    r"\{\{\s*(random|roll|(iso)?time|input|last(user|char)?message)", re.IGNORECASE
)


def changes(text: str) -> bool:
    """Whether it would expand differently for the next reply."""
    return bool(_CHANGING.search(text))


class Macros:
    def __init__(self, scene: Scene, *, moves_time: bool = False) -> None:
        self._scene, self._facts = scene, _facts(scene)
        self.moved: list[str] = []  # the lasting texts' sentences that tell the time
        if moves_time and scene.has_next_turn:
            self._facts |= {name: _CLOCK + self._facts[name] for name in ("time", "isotime")}
        self._sources = {name: scene.field(field) for name, field in _FIELDS.items()}
        self._sources["persona"] = scene.turn.cast.persona.description
        self._variables: dict[str, str] = {}
        self._work = 0
        # These are about the text in hand.
        self.hidden_keys: list[str] = []
        self._text, self._is_lasting = "", False
        self._drawn: Counter[str] = Counter()

    def expand(self, text: str, *, original: str = "", is_lasting: bool = False) -> str:
        """A lasting text makes the same random choices in every reply, so it stays cached."""
        self.hidden_keys, self._text, self._is_lasting = [], text, is_lasting
        self._drawn.clear()
        self._facts["original"] = original
        text = self._expand(text, ())
        if is_lasting and _CLOCK in text:
            text = "".join(map(self._unless_timed, _SENTENCE_END.split(text)))
        return text.replace(_CLOCK, "").strip()

    def _unless_timed(self, sentence: str) -> str:
        if _CLOCK not in sentence:
            return sentence
        self.moved.append(sentence.replace(_CLOCK, "").strip())
        return "\n" if sentence.endswith("\n") else ""

    def _expand(self, text: str, within: tuple[str, ...]) -> str:
        text = _TRIM.sub("", _OLD_NAMES.sub(r"{{\1}}", text))
        if "{{" not in text or len(within) > NESTING_LIMIT:
            return text
        return "".join(
            self._charged(piece, self._call(piece[2:-2], within)) if is_macro else piece
            for piece, is_macro in _pieces(text)
        )

    def _call(self, body: str, within: tuple[str, ...]) -> str:
        name, rest = _CALL.findall(body)[0]
        name, inner = name.lower(), (*within, name.lower())
        match name:
            case _ if name in self._facts and not rest:
                return self._facts[name]
            case _ if name in self._sources and not rest:
                source = "" if name in within else self._sources[name]
                return self._expand(self._charged("", source), inner)
            case "//" | "comment" | "banned":
                return ""
            case "hidden_key":
                self.hidden_keys.append(self._expand(rest, inner))
                return ""
            case "random" | "pick" if rest:
                return self._expand(self._dice(name).choice(_arguments(rest)), inner)
            case "roll" if found := _DICE.fullmatch(self._expand(rest, inner).strip()):
                dice, times = self._dice(name), int(found[1] or 1)
                self._work += times
                total = sum(dice.randint(1, int(found[2])) for _ in range(times))
                return str(total + int(found[3] or 0))
            case "reverse":
                return self._expand(rest, inner)[::-1]
            case "setvar" | "setglobalvar":
                key, _, value = rest.partition("::")
                self._variables[key.strip()] = self._expand(value, inner)
                return ""
            case "getvar" | "getglobalvar":
                return self._variables.get(rest.strip(), "")
        return "{{" + self._expand(body, inner) + "}}"

    def _dice(self, name: str) -> Random:
        if name != "pick" and not (self._is_lasting and self._scene.has_next_turn):
            return self._scene.dice
        self._drawn[name] += 1
        self._work += 100  # making dice is slow
        subject = name, self._text[:200], len(self._text), self._drawn[name]
        return self._scene.lasting_dice(*subject)

    def _charged(self, macro: str, result: str) -> str:
        self._work += len(macro) + len(result)
        if self._work > WORK_LIMIT:
            raise LoadstoneError(
                f"The macros of the card and its lore make over {WORK_LIMIT:,} characters. "
                "Look for ones that repeat each other."
            )
        return result


def _facts(scene: Scene) -> dict[str, str]:
    now, asked = datetime.now(), scene.last("user")
    return dict.fromkeys(("char", "bot", "group", "charifnotgroup"), scene.char) | {
        "user": scene.user,
        "model": scene.turn.model,
        "maxprompt": str(scene.turn.context),
        "newline": "\n",
        "noop": "",
        "time": f"{now.hour % 12 or 12}:{now:%M} {'AM' if now.hour < 12 else 'PM'}",
        "date": f"{now:%B} {now.day}, {now.year}",
        "weekday": f"{now:%A}",
        "isotime": f"{now:%H:%M}",
        "isodate": f"{now:%Y-%m-%d}",
        "idle_duration": "just now",  # SillyTavern's words for messages that carry no time
        "input": asked,
        "lastusermessage": asked,
        "lastcharmessage": scene.last("assistant"),
        "lastmessage": scene.last("user", "assistant"),
        "lastmessageid": str(len(scene.chat) - 1) if scene.chat else "",
    }


def _pieces(text: str) -> Iterator[tuple[str, bool]]:
    """The outermost macros and the text between them. Braces with no partner are text."""
    opened: list[int] = []
    spans: list[tuple[int, int]] = []
    for brace in _BRACES.finditer(text):
        if brace[0] == "{{":
            opened.append(brace.start())
        elif opened:
            start = opened.pop()
            while spans and spans[-1][0] > start:
                spans.pop()
            spans.append((start, brace.end()))
    done = 0
    for start, end in spans:
        yield text[done:start], False
        yield text[start:end], True
        done = end
    yield text[done:], False


def _arguments(text: str) -> list[str]:
    """Split at `::` if it has any, or else at commas, but never inside another macro."""
    masked = "".join("_" * len(piece) if is_macro else piece for piece, is_macro in _pieces(text))
    has_colons = "::" in masked
    parts, start = [], 0
    for gap in re.finditer(r"::|\Z" if has_colons else r"(?<!\\),|\Z", masked):
        parts.append(text[start : gap.start()])
        start = gap.end()
    return parts if has_colons else [part.strip().replace("\\,", ",") for part in parts]
