"""Lends an engine to a test in another environment. Arrays go as bytes, since numpy may differ."""

import importlib
import pickle

from loaders import lending
from loaders.runtime.failures import as_failure
from loaders.runtime.worker import _claim_pipes


def serve():
    calls, results = _claim_pipes()
    lending.borrow()
    engine = None
    while calls.peek(1):
        name, arguments, options = pickle.load(calls)
        result = failure = None
        try:
            if name == "open":
                module = importlib.import_module(arguments[0].engine)
                engine = module.open_engine(arguments[0], lambda *_: None)
                result = engine.info
            else:
                result = getattr(engine, name)(*arguments, **options)
            if name == "forward":
                result = [(rows.tobytes(), rows.dtype.str, rows.shape) for rows in result]
        except Exception as error:
            failure = as_failure(error)
        pickle.dump((result, failure), results)
        results.flush()
