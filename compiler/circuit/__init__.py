"""Private. What a shield computes, written once: nodes, their schedule, and all that surrounds a repair."""
