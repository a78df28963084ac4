title: Character cards
description: Reads character cards, and puts a character and its lore into the prompt.
version: "1.0"
on_by_default: true
runs_ahead: true
settings:
  system_prompt:
    type: text
    default: "You are {{char}}, talking with {{user}}. Write only {{char}}'s next reply, in character."
    help: Opens a character's prompt, unless the card or the request brings its own.
  post_history_instructions:
    type: text
    help: Follows the chat with a character, unless the card brings its own.
  scan_depth:
    type: int
    default: 2
    min: 0
    max: 1000
    help: How many of the latest messages are searched for lore's keys.
  lore_budget:
    type: int
    default: 25
    min: 0
    max: 100
    help: The most that lore may take, in per cent of the context.
  case_sensitive:
    type: bool
    default: false
    help: A key matches only with the same capitals.
  whole_words:
    type: bool
    default: true
    help: A key of one word does not match inside a longer word.
  recursive_scanning:
    type: bool
    default: true
    help: The text of one entry can trigger another.
  lore_near_end:
    type: bool
    default: true
    help: >-
      Lore that comes and goes, and a card's sentences that tell the time, stand before the newest
      message, so the rest of the chat stays cached. Off, they stand where book and card put them.
