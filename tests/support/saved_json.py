"""JSON files as the tests of model folders damage them."""

import json

from hypothesis import strategies as st

from tests.support.damage import damaged_bytes, damaged_documents


def encoded(document):
    return json.dumps(document).encode()


def saved(*documents):
    return damaged_bytes(*map(encoded, documents)) | damaged_documents(*documents).map(encoded)


def one_damaged(files):
    """The files by name, of which one is damaged. Each is bytes or a JSON value."""
    each = [
        st.fixed_dictionaries({name: (damaged_bytes if type(held) is bytes else saved)(held)})
        for name, held in files.items()
    ]
    return st.one_of(each).map(lambda changed: files | changed)
