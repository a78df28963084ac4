"""One folder per loader: `spec.py` describes it to the app, `engine.py` runs in the worker."""
