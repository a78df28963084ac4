"""The engines and models that `test_contract.py` runs on. Each file has a dict, CASES."""

from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Case:
    loader: str
    make: Callable  # given a scratch folder, returns the model's path
    can_rewind: bool = True
    load: dict = field(default_factory=dict)  # fields of `Load`
    marks: tuple = ()
