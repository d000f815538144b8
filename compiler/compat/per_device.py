"""Holds a shield that carries no guarantee outside a model's submodules, so that it is never saved as one."""

import torch

from shieldc.compiler.driver.shield import Shield
from shieldc.runtime.training.batches import device_of


class PerDeviceShield:
    def __init__(self, shield: Shield) -> None:
        self._shield = shield

    def on(self, device: torch.device) -> Shield:
        """Returns the device's own copy: DataParallel's replicas share this object, and call it at the same time."""
        copies: dict[torch.device, Shield] = vars(self).setdefault("_copies", {device_of(self._shield): self._shield})
        if device not in copies:
            copies.setdefault(device, Shield(self._shield._manifest).to(device))
        return copies[device]
