"""Checkpoints from HQQ's own quantiser, which runs in its environment. They are made once."""

from dataclasses import asdict, dataclass

from tests.support.made import dequantised, made

__all__ = ["Hqq", "dequantised", "hqq_model", "hqq_models"]


@dataclass(frozen=True)
class Hqq:
    nbits: float = 4
    group_size: int | None = 64  # None is a whole row, or on axis 0 a whole column
    axis: int = 1
    # pickle is qmodel.pt, and safetensors is as Transformers 4 saved it. old-pickle is qmodel.pt
    # before HQQ 0.2, with each layer's settings under "meta" and its scales and zeros quantised.
    # experts is qmodel.pt with a layer for each expert and router, as on Transformers 4.
    form: str = "pickle"
    dtype: str = "float32"  # of the scales, the zeros and all that is not quantised
    view_as_float: bool = False


def hqq_model(source, **options):
    return hqq_models(source, Hqq(**options))[0]


def hqq_models(source, *variants):
    return made("hqq", [(source, asdict(variant)) for variant in variants])
