"""What the kernel shows of GPUs with no driver's help. Nothing here can block on a GPU."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

NVIDIA, AMD = 0x10DE, 0x1002
_DISPLAY, _ACCELERATOR = 0x03, 0x12


class Card(NamedTuple):
    pci: str
    vendor: int
    driver: str | None


def cards(root: Path = Path("/")) -> list[Card]:
    found = []
    for entry in sorted(root.glob("sys/bus/pci/devices/*")):
        with suppress(OSError):  # it has just left the bus
            if int((entry / "class").read_text(), 16) >> 16 in (_DISPLAY, _ACCELERATOR):
                link = entry / "driver"
                driver = link.readlink().name if link.is_symlink() else None
                found.append(Card(entry.name, int((entry / "vendor").read_text(), 16), driver))
    return found


def expects_gpus(root: Path = Path("/")) -> bool:
    """Whether this process should be able to read an NVIDIA GPU.

    The bus shows all of a host's cards to every container. One that a working driver holds, but
    whose device file we may not open, is somebody else's.
    """
    return any(os.access(node, os.R_OK) for node in root.glob("dev/nvidia[0-9]*")) or any(
        card.vendor == NVIDIA and card.driver in (None, "nouveau") for card in cards(root)
    )
