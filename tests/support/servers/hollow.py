"""Imports some modules of a package as they are, with a stand-in for all that they lean on."""

import abc
import importlib.machinery
import sys
import types
from pathlib import Path

HEAVY = """
    torch transformers numpy triton xgrammar zmq cbor2 uvloop aiohttp cachetools cloudpickle blake3
    pybase64 openai_harmony oss_harmony mistral_common huggingface_hub PIL safetensors
""".split()


class _Anything(abc.ABCMeta):
    """A stand-in is a class, so that it serves as a base, a type, a decorator or a value."""

    def __getattr__(cls, name):
        if name.startswith("_") or not _is_stand_in(cls):
            raise AttributeError(name)
        return _stand_in(cls, name)

    def __call__(cls, *arguments, **named):
        if not _is_stand_in(cls):
            return super().__call__(*arguments, **named)
        return arguments[0] if len(arguments) == 1 and callable(arguments[0]) else cls

    def __instancecheck__(cls, value):
        return (_is_stand_in(cls) and _is_stand_in(value)) or super().__instancecheck__(value)

    def __bool__(cls):
        return not _is_stand_in(cls)

    def __getitem__(cls, _):
        return cls

    def __iter__(cls):
        return iter(())

    def __add__(cls, other):
        return other

    def __enter__(cls):
        pass

    def __exit__(cls, *_):
        pass

    __radd__ = __add__


class _Base(metaclass=_Anything):
    def __init_subclass__(cls, **_):
        pass

    @classmethod
    def __get_pydantic_core_schema__(cls, *_):
        return {"type": "any"}


class _Module(types.ModuleType):
    __version__ = "99.0"

    def __getattr__(self, name):
        if name.startswith("__") or any(_is_real(Path(each, name)) for each in self.__path__):
            raise AttributeError(name)
        return _stand_in(self, name)


def _is_real(path):
    return path.with_suffix(".py").is_file() or (path / "__init__.py").is_file()


def _is_stand_in(value):
    return isinstance(value, _Anything) and value.__module__ == __name__


def _stand_in(owner, name):
    setattr(owner, name, made := _Anything(name, (_Base,), {"__module__": __name__}))
    return made


class Hollow:
    """Of the package in `folder`, the files that are there are real."""

    def __init__(self, folder, package):
        self._folder, self._package = Path(folder), package
        sys.meta_path.insert(0, self)

    def find_spec(self, name, *_):
        top, path = name.partition(".")[0], self._folder.joinpath(*name.split("."))
        if top not in HEAVY and (top != self._package or _is_real(path)):
            return None
        spec = importlib.machinery.ModuleSpec(name, self, is_package=True)
        spec.submodule_search_locations = [str(path)]
        return spec

    def create_module(self, spec):
        return _Module(spec.name)

    def exec_module(self, module):
        pass
