title: Character cards
description: Reads character cards, and puts a character and its lore into the prompt.
version: "1.0"
on_by_default: true
