"""Random rules between steps, and what they mean, by listing every labelling of a short sequence."""

import random
import re
from functools import cached_property
from itertools import product

import numpy as np
import torch

import shieldc

NAMES = ["a", "b", "c", "x", "y"]


class RandomRules:
    """Over five labels. `a`, `b` and `c` may be a softmax head, and `y` or that head may be fixed."""

    def __init__(self, seed):
        self.pick = pick = random.Random(seed)
        self.head = [0, 1, 2] if seed % 3 else []
        self.fixed = pick.choice([[], [], [4], [4], self.head])
        self.logits = pick.random() < 0.5
        self.used = pick.sample(range(5), pick.choice([2, 3, 4, 5]))
        self.formulas = [
            *(self._linking() for _ in range(1 + seed % 2)),
            *(self._formula(2, True) for _ in range(pick.randrange(3 - seed % 2))),
        ]
        heading = "labels a b c x y" + "\nsoftmax of a, b, c" * bool(self.head)
        self.text = "\n".join([heading, *map(text_of, self.formulas)])

    def _linking(self):
        return "->", self._formula(0, False), (self.pick.choice(["previous", "next"]), self._formula(1, False))

    def _formula(self, depth, may_step):
        pick = self.pick
        if may_step and pick.random() < 0.25:
            return pick.choice(["previous", "next"]), self._formula(min(depth, 1), False)
        if not depth:
            return ("not", pick.choice(self.used)) if pick.random() < 0.4 else pick.choice(self.used)
        op = pick.choice(["or", "or", "->", "->", "and", "xor", "at most 1 of"])
        args = [self._formula(depth - 1, may_step) for _ in range(3 if " " in op else 2)]
        return (op, *args) if len(set(args)) == len(args) else args[0]

    @cached_property
    def shield(self):
        return shieldc.compile(text=self.text, **self.options)

    @property
    def options(self):
        return {"fixed": self.fixed, "scores": "logits" if self.logits else "probabilities"}

    def labellings(self, steps):
        rows = [row for row in product([False, True], repeat=5) if not self.head or sum(row[:3]) == 1]
        return np.array(list(product(rows, repeat=steps)))

    def holds(self, labels):
        """From (..., steps, labels) to (..., steps, rules)."""
        return np.stack([value_of(each, labels) for each in self.formulas], -1)

    def valid(self, given):
        """The labellings that obey the rules and keep the fixed labels of `given`."""
        every = self.labellings(len(given))
        return every[self.holds(every).all((1, 2)) & (every == given)[..., self.fixed].all((1, 2))]

    def has_impossible_input(self, steps):
        every = self.labellings(steps)
        inputs = every[..., self.fixed].reshape(len(every), -1) @ (1 << np.arange(steps * len(self.fixed)))
        return set(inputs) != set(inputs[self.holds(every).all((1, 2))])

    def scores(self, *shape, tied=False):
        generator = torch.Generator().manual_seed(self.pick.getrandbits(30))
        logits = 2 * torch.randn(*shape, 5, generator=generator, dtype=torch.float64)
        logits = logits.round().clamp(-1, 1) if tied else logits
        if self.logits:
            return logits
        return (
            torch.cat([logits[..., :3].softmax(-1), logits[..., 3:].sigmoid()], -1) if self.head else logits.sigmoid()
        )

    def read(self, scores):
        labels = (scores > (0 if self.logits else 0.5)).numpy()
        if self.head:
            labels[..., :3] = (scores[..., :3].argmax(-1, keepdim=True) == torch.arange(3)).numpy()
        return labels

    def logs(self, scores, labellings):
        """The log of each labelling's probability, but for a constant."""
        logits = scores if self.logits else scores.logit()
        if self.head and not self.logits:
            logits = torch.cat([scores[..., :3].log(), logits[..., 3:]], -1)
        return (torch.from_numpy(labellings) * logits).sum((-1, -2))


def satisfiable_rules(seed):
    """Those that are refused on the way must have no valid sequence of the length that the error names."""
    while True:
        rules, seed = RandomRules(seed), seed + 6000
        try:
            return rules.shield and rules
        except shieldc.ShieldError as error:
            length = int(re.search(r"no sequence of (\d+) step", str(error))[1])
        assert [rules.has_impossible_input(steps + 1) for steps in range(length)] == [False] * (length - 1) + [True]


def text_of(formula):
    if isinstance(formula, int):
        return NAMES[formula]
    op, *args = formula
    if len(args) == 2:
        return "(" + f" {op} ".join(map(text_of, args)) + ")"
    return f"({op} ({', '.join(map(text_of, args))}))"


def value_of(formula, labels):
    if isinstance(formula, int):
        return labels[..., formula]
    op, *args = formula
    first, *others = values = [value_of(each, labels) for each in args]
    none = np.zeros_like(first[..., :1])
    return {
        "not": lambda: ~first,
        "previous": lambda: np.concatenate([none, first[..., :-1]], -1),
        "next": lambda: np.concatenate([first[..., 1:], none], -1),
        "or": lambda: first | others[0],
        "and": lambda: first & others[0],
        "xor": lambda: first ^ others[0],
        "->": lambda: ~first | others[0],
        "at most 1 of": lambda: np.sum(values, 0) <= 1,
    }[op]()
