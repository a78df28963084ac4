title: Token colours
description: >
  Colours each token of a reply by how likely the model thought it.
  Point at one to see the alternatives.
version: "1.0"
settings:
  alternatives:
    type: int
    default: 5
    min: 1
    max: 20
    help: How many of the likeliest tokens to list.
