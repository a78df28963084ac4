"""What the app and a worker say to each other. Standard library only."""

# ruff: noqa: F403
from loaders.protocol.events import *
from loaders.protocol.messages import *
from loaders.protocol.requests import *
from loaders.protocol.wire import *
