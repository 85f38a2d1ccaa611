"""Which cards a request accepts, here and in HTCondor alike, and which card is better."""

import functools
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from condorctl_core.errors import TaskError
from condorctl_core.model.config import DEFAULT_GPU_TIERS
from condorctl_core.model.task import GpuRequest

_MAX_MODEL_LENGTH = 100
# A card advertises what is left after ECC and the driver: 91% of a Tesla T4's 16 GB.
_USABLE_MEMORY = 0.9
_ALIASES = {"A10": ("A10G",), "V100": ("V100S", "GV100"), "T4": ("T4G",)}
_MIG_WORD = re.compile(r"MIG|\d+G")
# Capability and nominal GB, strongest first: the landmarks among which other cards are placed.
_LANDMARKS = {
    "B200": (10.0, 180),
    "H200": (9.0, 141),
    "H100": (9.0, 80),
    "A100": (8.0, 80),
    "L40S": (8.9, 48),
    "L40": (8.9, 48),
    "A40": (8.6, 48),
    "A30": (8.0, 24),
    "A10": (8.6, 24),
    "L4": (8.9, 24),
    "V100": (7.0, 16),
    "T4": (7.5, 16),
    "P100": (6.0, 16),
    "K80": (3.7, 12),
}


class Card(NamedTuple):
    """One GPU or MIG slice. What it does not advertise is empty or zero.

    `require_gpus` cannot see properties that a slot advertises only in the old, flat form.
    `cuda` is the newest that its driver supports, such as 12040 for 12.4.
    """

    name: str = ""
    capability: float = 0
    memory_mb: int = 0
    is_selectable: bool = True
    cuda: int = 0
    is_amd: bool = False

    @property
    def is_described(self) -> bool:
        """Whether its node has an ad for it, without which no `require_gpus` accepts it."""
        return self.is_selectable and self != Card()

    @property
    def title(self) -> str:
        return self.name or "unnamed GPU"


def is_model(name: str, model: str) -> bool:
    """Whether a card's name holds each word of `model`. A MIG slice must be asked for."""
    return re.search(_pattern(model), name, re.IGNORECASE | re.ASCII) is not None


@functools.lru_cache(maxsize=4096)
def accepts(request: GpuRequest, card: Card) -> bool:
    """What HTCondor makes of `require_gpus(request)` for this card."""
    if not (request.models or request.memory_mb or request.capability):
        return True
    return (
        card.is_selectable
        and (not request.models or any(is_model(card.name, model) for model in request.models))
        and card.memory_mb >= _advertised(request.memory_mb or 0)
        and card.capability >= (request.capability or 0)
    )


def require_gpus(request: GpuRequest) -> str | None:
    """The value of the submit command `require_gpus`, or None if any card will do."""
    conditions = []
    if request.models:
        patterns = "|".join(dict.fromkeys(map(_pattern, request.models)))
        conditions.append(f'regexp("{patterns}", DeviceName, "i")')
    if request.memory_mb:
        conditions.append(f"GlobalMemoryMb >= {_advertised(request.memory_mb)}")
    if request.capability:
        if not 0 < request.capability < math.inf:
            raise TaskError(f"{request.capability} is not a GPU capability. Write it like 8.0.")
        conditions.append(f"Capability >= {float(request.capability)}")
    return " && ".join(conditions) or None


@functools.lru_cache(maxsize=4096)
def rank(card: Card, tiers: tuple[str, ...]) -> tuple[float, float, int]:
    """A sort key, best card first. The cards of one tier are equal."""
    if (listed := _tier(card.name, tiers)) is not None:
        return listed, 0, 0
    whole_card = re.sub(r"\bMIG\b.*", "", card.name, flags=re.IGNORECASE)
    capability, memory_mb = card.capability, card.memory_mb
    if known := next((spec for m, spec in _LANDMARKS.items() if is_model(card.name, m)), None):
        capability, memory_mb = capability or known[0], memory_mb or known[1] * 1024
    position = _tier_equalled(capability, memory_mb, tiers) - 0.5
    if (parent := _tier(whole_card, tiers)) is not None:
        position = max(position, parent + 0.5)
    if tiers != DEFAULT_GPU_TIERS:
        # The first entry of a list of one's own is a choice, not a guess at what is strongest.
        position = max(position, 0.5)
    return position, -capability, -memory_mb


def model_words(model: str) -> list[str]:
    """Letters and digits only, so that no model can be read as a pattern or an expression."""
    spaced = re.sub(r"\b([RG]TX)(?=A?\d)", r"\1 ", model.upper())
    words = re.findall(r"[A-Z0-9]+", re.sub(r"(?<=\d) +GB\b", "GB", spaced))
    if not words or len(model) > _MAX_MODEL_LENGTH:
        raise TaskError(
            f"{model[:_MAX_MODEL_LENGTH]!r} is not a GPU model. Write it like A100 or RTX 4090."
        )
    return words


@functools.lru_cache(maxsize=1024)
def _pattern(model: str) -> str:
    """For Python and PCRE alike. It has no backslash or `$`, which submit files mangle."""

    def holds(word: str) -> str:
        spellings = "|".join((word, *_ALIASES.get(word, ())))
        return f".*(?<![A-Z0-9])(?:{spellings})(?![A-Z0-9])"

    words = model_words(model)
    pattern = "^" + "".join(f"(?={holds(word)})" for word in words)
    return pattern if any(map(_MIG_WORD.fullmatch, words)) else f"{pattern}(?!{holds('MIG')})"


def _advertised(nominal_mb: int) -> int:
    return int(nominal_mb * _USABLE_MEMORY)


def _tier(name: str, tiers: Sequence[str]) -> int | None:
    return next((index for index, model in enumerate(tiers) if is_model(name, model)), None)


def _tier_equalled(capability: float, memory_mb: int, tiers: Sequence[str]) -> int:
    """The tier of the strongest listed model that has no higher capability and no more memory."""
    for model, (its_capability, its_gb) in _LANDMARKS.items():
        if capability >= its_capability and memory_mb >= _advertised(its_gb * 1024):
            for index, tier in enumerate(tiers):
                if is_model(tier, model):
                    return index
    return len(tiers) + 1
