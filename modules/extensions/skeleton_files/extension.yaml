api: 1
description: Keeps some words out of replies, and adds an instruction to the prompt.
version: "0.1"
settings:  # the Extensions tab makes a control for each
  words:
    type: texts
    default: [very]
    help: Words that the model may not write. Each must be a single token.
  instruction:
    type: text
    default: Answer in plain words.
    help: Added to the system text.
