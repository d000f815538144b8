"""PiShield's propositional back end under its own names. See docs/from-pishield.md.

This folder is installed as `shieldc.compat`, not under `shieldc.compiler`, so its imports are absolute.
"""

from shieldc.compat.clause_groups import ClausesGroup
from shieldc.compat.constraint_groups import ConstraintsGroup, strong_coherency_constraint_preprocessing
from shieldc.compat.detection import DetectionThreshold
from shieldc.compat.layer import ShieldLayer, Slicer, build_shield_layer, run_layer
from shieldc.compat.literals import Literal
from shieldc.compat.loss import ShieldLoss, build_shield_loss
from shieldc.compat.modules import ConstraintsModule, run_cm
from shieldc.compat.orders import get_order_and_centrality
from shieldc.compat.plotting import draw_classes
from shieldc.compat.profiling import PeakMemoryManager, Profiler, Stats
from shieldc.compat.rules import Clause, Constraint
from shieldc.compat.training import test, train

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

# A pickle names a class by its module. This keeps it valid when the class moves to another file.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__
