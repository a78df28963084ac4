title: Phrase ban
description: Keeps the phrases that you list out of every reply.
version: "1.0"
settings:
  phrases:
    type: texts
    help: They never appear, in any case, not even inside a longer word.
