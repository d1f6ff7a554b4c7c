"""A sentence as its words and its numbers. Sentence encoders cannot tell 0.6 from 2.4, so numbers are read apart."""

import re
import unicodedata
from dataclasses import dataclass

import numpy as np

from dpdt.errors import DpdtError

SMALL = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve")
NUMBER = re.compile(rf"(?<![\w.])([-+]?(?:\d+(?:[.,]\d+)?|\.\d+)(?:e[-+]?\d{{1,2}})?|(?:{'|'.join(SMALL)})\b)")
DEGREES = re.compile(r"\s*(°|deg)")


@dataclass(frozen=True)
class Wording:
    # With `#` for each number.
    words: str
    numbers: tuple[float, ...]
    are_degrees: tuple[bool, ...]

    @staticmethod
    def of(sentence: str) -> "Wording":
        plain = unicodedata.normalize("NFKC", sentence).casefold().replace("\u2212", "-")
        parts = NUMBER.split(" ".join(plain.split()).rstrip(".!"))
        numbers = [SMALL.index(text) if text in SMALL else _number(text) for text in parts[1::2]]
        return Wording("#".join(parts[::2]), tuple(numbers), tuple(bool(DEGREES.match(text)) for text in parts[2::2]))


def _number(text: str) -> float:
    if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", text):
        raise DpdtError(f"the comma in {text} could mark thousands or decimals; use a decimal point, or no mark")
    return float(text.replace(",", "."))


def offsets(known: np.ndarray, wanted: np.ndarray, are_degrees: np.ndarray) -> np.ndarray:
    """From the wanted numbers to each row of known ones, in their spreads. Angles take the shorter way round."""
    differences = np.where(are_degrees, (known - wanted + 180) % 360 - 180, known - wanted)
    return differences / known.std(0)
