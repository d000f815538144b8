"""Shields that carry no guarantee. They are kept out of every model's modules, so that none gets saved as one."""

import torch

from shieldc.compiler.driver.shield import Shield
from shieldc.runtime.training.batches import device_of


class HiddenShield:
    def __init__(self, shield: Shield) -> None:
        self._shield = shield

    def on(self, device: torch.device) -> Shield:
        """A copy for each device: DataParallel's replicas share this object, and call it at the same time."""
        copies: dict[torch.device, Shield] = vars(self).setdefault("_copies", {device_of(self._shield): self._shield})
        if device not in copies:
            copies.setdefault(device, Shield(self._shield._manifest).to(device))
        return copies[device]
