"""The cache types that a loader offers for a model, and the order in which a plan tries them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from loaders.facts import ModelFacts
from loaders.memory import CACHE_BYTES
from loaders.registry import CodedType, LoaderSpec
from loaders.settings import listed


@dataclass(frozen=True)
class Ladder:
    """A plan takes the first of these types that fits."""

    types: tuple[str, ...] = ("f16",)
    extension: str = ""  # that chose them


# Given a model, a loader's id and the types on offer: some of those, and who chose them.
Chooser = Callable[[ModelFacts, str, tuple[str, ...]], tuple[tuple[str, ...], str]]


def only_f16(*_: object) -> tuple[tuple[str, ...], str]:
    return ("f16",), ""


@dataclass(frozen=True)
class Caches:
    spec: LoaderSpec
    model: ModelFacts
    native: tuple[str, ...]  # an extension's type of the same name gives way to these

    @property
    def offered(self) -> tuple[str, ...]:
        return (*self.native, *filter(self.coded, self.spec.coded_types))

    def coded(self, name: str) -> CodedType | None:
        """If it is on offer, and through a codec."""
        coded = self.spec.coded_types.get(name)
        if coded and coded.is_on and self.spec.takes_codecs and name not in self.native:
            return coded if coded.packing.suits(self.model.shape) else None
        return None

    def ladder(self, choose: Chooser) -> Ladder:
        """A type that is no smaller than the one before it would not fit either."""
        ladder = Ladder(*choose(self.model, self.spec.id, self.offered))
        kept = [ladder.types[0]]
        for name in ladder.types[1:]:
            if self._bytes(name) < self._bytes(kept[-1]):
                kept.append(name)
        return replace(ladder, types=tuple(kept))

    def objection(self, name: str) -> str | None:
        if name in self.offered:
            return None
        lack = f"Its cache for this model can be {listed(self.offered, 'or')}, not {name}."
        if not (coded := self.spec.coded_types.get(name)):
            return lack
        if not self.spec.takes_codecs:
            return lack if name in CACHE_BYTES else f"{lack} It takes no extension's cache type."
        if coded.packing.suits(self.model.shape):
            extension = coded.extension.name
            return (
                f"Its {name} cache comes from the extension {extension}, which is not on. "
                f"Turn that on in the Extensions tab, or add `--extensions {extension}`."
            )
        size, block = self.model.shape.head_size, coded.packing.block
        if size % block:
            return (
                f"{lack} That needs a head size that is a multiple of {block}, and it has {size}."
            )
        return lack

    def _bytes(self, name: str) -> float:
        return coded.packing.bytes if (coded := self.coded(name)) else CACHE_BYTES[name]
