"""What a model's headers say about it. Standard library only."""

from dataclasses import dataclass

UNQUANTISED = ("safetensors", "pytorch")
LAYER_LIMIT = 1000  # beyond it, the config is damaged
DTYPE_BYTES = {"float32": 4, "float16": 2, "bfloat16": 2}


@dataclass(frozen=True)
class Layer:
    """What one layer remembers, in numbers."""

    keys: int = 0  # for each token; with latent attention, the whole latent
    values: int = 0
    window: int | None = None  # it looks back only this many tokens
    state: int = 0  # for each sequence, however long


@dataclass(frozen=True)
class Shape:
    """A size that the headers do not give is 0."""

    width: int = 0
    heads: int = 0
    head_size: int = 0
    feed_forward: int = 0
    vocabulary: int = 0
    layers: tuple[Layer, ...] = (Layer(),)


@dataclass(frozen=True)
class Weights:
    """Sizes in bytes."""

    embedding: float = 0
    output: float = 0  # 0 where the embedding serves as the output too
    dense: float = 0  # all layers, without their routed experts
    experts: float = 0

    @property
    def total(self) -> float:
        return self.embedding + self.output + self.dense + self.experts

    def scaled(self, *, tables: float = 1, layers: float = 1) -> "Weights":
        return Weights(
            self.embedding * tables,
            self.output * tables,
            self.dense * layers,
            self.experts * layers,
        )


@dataclass(frozen=True)
class Quantisation:
    bits: float
    group_size: int = -1  # -1 is a whole row
    act_order: bool = False
    symmetric: bool = True
    packing: str = ""  # gptq, gptq_v2, marlin; gemm, gemv; AQLM's 1x16

    @property
    def stored_bits(self) -> float:
        """For each weight, with its share of a 16-bit scale and a zero point."""
        return self.bits + ((16 + self.bits) / self.group_size if self.group_size > 0 else 0)


@dataclass(frozen=True)
class Served:
    """Of a model that runs at an address."""

    hosts: str  # for people
    replicas: int
    is_elsewhere: bool  # on another machine
    owner: str  # names its server's dialect

    @property
    def notice(self) -> str:
        if self.is_elsewhere:
            return f"Your text leaves this machine, for {self.hosts}."
        return f"Your text leaves Loadstone, for the server at {self.hosts}."


@dataclass(frozen=True)
class ModelFacts:
    format: str
    architecture: str  # config.json's model_type, or GGUF's name
    trained_context: int | None = None
    shape: Shape = Shape()
    weights: Weights = Weights()
    dtype: str = "float16"  # of what is not quantised
    quantisation: Quantisation | None = None
    has_biases: bool = False
    has_rope_scaling: bool = False
    is_pickled: bool = False
    embeds: bool = False  # it turns texts into vectors, and cannot chat
    served: Served | None = None
    has_own_code: bool = False  # its config names a class in its folder

    @property
    def bits(self) -> float:
        return self.quantisation.bits if self.quantisation else 8 * DTYPE_BYTES[self.dtype]

    @property
    def stored_bits(self) -> float:
        return self.quantisation.stored_bits if self.quantisation else self.bits

    @property
    def packing(self) -> str:
        return self.quantisation.packing if self.quantisation else ""

    @property
    def has_act_order(self) -> bool:
        """It means nothing without groups."""
        scheme = self.quantisation
        return bool(scheme and scheme.act_order and scheme.group_size > 0)
