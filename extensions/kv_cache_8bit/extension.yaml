title: 8-bit KV cache
description: >
  Stores the context in 8 bits, so that about twice as much of it fits.
  It also gives the Transformers and HQQ loaders their q8 and q4 caches.
on_by_default: true

settings:
  use:
    type: text
    choices: [when needed, always]
    help: When a plan takes the 8-bit cache. It applies from the next load.

# Each block of 32 numbers has a 2-byte scale.
cache_types:
  q8: {bytes: 1.0625, block: 32}
  q4: {bytes: 0.5625, block: 32}
