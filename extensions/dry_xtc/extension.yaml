title: DRY and XTC
description: Two samplers. DRY discourages repeated passages, and XTC the most obvious words.
version: "1.0"
on_by_default: true
samplers:
  dry:
    dry_multiplier:
      type: float
      default: 0
      min: 0
      max: 100
      help: How strongly DRY discourages a repeated passage. 0 is off; try 0.8.
    dry_base:
      type: float
      default: 1.75
      min: 0
      max: 100
      help: The penalty grows this many times with each further token. Below 1 is off.
    dry_allowed_length:
      type: int
      default: 2
      min: 0
      max: 50
      help: A repeat of up to this many tokens is free.
    dry_sequence_breakers:
      type: texts
      default: ["\n", ":", "\"", "*"]
      help: A repeat does not reach across these.
    dry_range:
      type: int
      default: 0
      min: 0
      help: How many recent tokens DRY looks at. 0 is all.
  xtc:
    xtc_probability:
      type: float
      default: 0
      min: 0
      max: 1
      help: How often XTC removes the likeliest tokens. 0 is off; try 0.5.
    xtc_threshold:
      type: float
      default: 0.1
      min: 0
      max: 1
      help: Of the tokens at least this likely, XTC keeps only the last.
