"""A remote server has its own copy of a model, so it is never a way to run local files."""

from loaders.facts import Weights
from loaders.memory import Footprint
from loaders.registry import LoaderSpec, Misfit

SPEC = LoaderSpec(
    id="remote",
    assess=lambda *_: Misfit(
        "It talks to a server at an address, and loads no files.", is_about_format=True
    ),
    footprint=lambda *_: Footprint(Weights(), caches=(0,), working=0, host=0),
    at_address=True,
)
