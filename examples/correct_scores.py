"""Corrects one row of scores with the shield compiled from street.txt.

shieldc compile examples/street.txt -o shield.pt && python examples/correct_scores.py shield.pt
"""

import sys

import torch

import shieldc

# In the order of the `labels` line. The network sees a bus, yet no vehicle, both moving and parked.
SCORES = {
    "person": 0.1,
    "vehicle": 0.4,
    "car": 0.2,
    "bus": 0.7,
    "bicycle": 0.1,
    "traffic light": 0.2,
    "red": 0.1,
    "amber": 0.0,
    "green": 0.1,
    "moving": 0.8,
    "parked": 0.6,
    "crossing": 0.3,
}


def main(path: str) -> None:
    shield = shieldc.load(path)
    scores = torch.tensor(list(SCORES.values()))
    corrected = shield(scores)
    for name, before, after in zip(SCORES, scores.tolist(), corrected.tolist(), strict=True):
        print(f"{name:14}{before:.2f}" + (f" -> {after:.2f}" if abs(after - before) >= 0.005 else ""))
    broken = [int((~shield.satisfied(each)).sum()) for each in (scores, corrected)]
    print(f"rules broken: {broken[0]} before, {broken[1]} after")


if __name__ == "__main__":
    main(sys.argv[1])
