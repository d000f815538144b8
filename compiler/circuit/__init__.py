"""What a shield computes, written once for all targets: circuits, elementwise formulas, and their schedule."""
