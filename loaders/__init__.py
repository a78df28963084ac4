"""Everything that runs in a worker process, and the declarations it shares with the app."""
