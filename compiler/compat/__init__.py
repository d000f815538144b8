"""PiShield's propositional layer, loss and utilities under their own names. See docs/from-pishield.md.

This folder is installed as `shieldc.compat`, not under `shieldc.compiler`, so its imports are absolute.
"""

from shieldc.compat.detection import DetectionThreshold
from shieldc.compat.layer import ShieldLayer, Slicer, build_shield_layer
from shieldc.compat.loops import test, train
from shieldc.compat.loss import ShieldLoss, build_shield_loss
from shieldc.compat.pictures import draw_classes

__all__ = [
    "DetectionThreshold",
    "ShieldLayer",
    "ShieldLoss",
    "Slicer",
    "build_shield_layer",
    "build_shield_loss",
    "draw_classes",
    "test",
    "train",
]
