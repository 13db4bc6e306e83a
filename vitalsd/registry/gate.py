"""The TORCH_VITAL gate, read afresh on every call."""

import os

VARIABLE = "TORCH_VITAL"


def _spellings(word: str) -> set[str]:
    """The word in every mix of letter cases."""
    spelt = {""}
    for letter in word:
        spelt = {start + end for start in spelt for end in (letter, letter.upper())}
    return spelt


# Hot paths inline `lookup(KEY) in OFF`. os.environ.get costs a microsecond when the variable is
# unset, as it raises and catches a KeyError; the dictionary behind it answers 20 times sooner.
lookup = os.environ._data.get  # type: ignore[attr-defined]
KEY = os.environ.encodekey(VARIABLE)
OFF = {None} | {
    os.environ.encodevalue(spelling)
    for word in ("", "0", "false", "no", "off")
    for spelling in _spellings(word)
}


def vitals_enabled() -> bool:
    """Whether TORCH_VITAL is on now."""
    return lookup(KEY) not in OFF
