"""The files that chats come in. Each reader makes a `Draft` of one chat."""
