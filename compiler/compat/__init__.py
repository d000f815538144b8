"""PiShield's propositional back end under its own names. See docs/from-pishield.md.

This folder is installed as `shieldc.compat`, not under `shieldc.compiler`, so its imports are absolute.
"""

from shieldc.compat.clause_groups import ClausesGroup
from shieldc.compat.constraint_groups import ConstraintsGroup, strong_coherency_constraint_preprocessing
from shieldc.compat.detection import DetectionThreshold
from shieldc.compat.layer import ShieldLayer, Slicer, build_shield_layer, run_layer
from shieldc.compat.literals import Literal
from shieldc.compat.loops import test, train
from shieldc.compat.loss import ShieldLoss, build_shield_loss
from shieldc.compat.modules import ConstraintsModule, run_cm
from shieldc.compat.orders import get_order_and_centrality
from shieldc.compat.pictures import draw_classes
from shieldc.compat.profiling import PeakMemoryManager, Profiler, Stats
from shieldc.compat.rules import Clause, Constraint

__all__ = [
    "Clause",
    "ClausesGroup",
    "Constraint",
    "ConstraintsGroup",
    "ConstraintsModule",
    "DetectionThreshold",
    "Literal",
    "PeakMemoryManager",
    "Profiler",
    "ShieldLayer",
    "ShieldLoss",
    "Slicer",
    "Stats",
    "build_shield_layer",
    "build_shield_loss",
    "draw_classes",
    "get_order_and_centrality",
    "run_cm",
    "run_layer",
    "strong_coherency_constraint_preprocessing",
    "test",
    "train",
]
