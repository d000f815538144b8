"""The best valid BIO tagging, beside pytorch-crf with forbidden transitions; and very long sequences."""

from functools import partial

import torch
from timing import beside, duration, print_header, print_row, race
from torchcrf import CRF
from workloads import generated

TAGS = ["O", *(f"{letter}-{kind}" for kind in ("PER", "LOC", "ORG", "MISC") for letter in "BI")]
SHAPES = (32, 128), (1, 128), (1, 1000), (1, 10_000), (1, 100_000)


def forbidding_crf() -> CRF:
    crf, is_inside = CRF(len(TAGS), batch_first=True), torch.tensor([tag.startswith("I-") for tag in TAGS])
    is_same = torch.tensor([[one[2:] == other[2:] for other in TAGS] for one in TAGS])
    crf.transitions.copy_(-1e4 * (is_inside & ~is_same))
    crf.start_transitions.copy_(-1e4 * is_inside)
    crf.end_transitions.zero_()
    return crf


@torch.no_grad()
def run() -> None:
    print_header("Sequences", ["sequences", "steps", "pytorch-crf", "TorchScript", "native"])
    workload = generated("BIO", "tags BIO", len(TAGS)).with_options(labels=tuple(TAGS), scores="logits")
    crf, shields = forbidding_crf(), (workload.scripted(), workload.native())
    for shape in SHAPES:
        scores = 3 * torch.randn(*shape, len(TAGS), generator=torch.Generator().manual_seed(0))
        mask = torch.ones(shape, dtype=torch.bool)
        jobs = {str(number): partial(shield, scores, mask=mask) for number, shield in enumerate(shields)}
        if shape[1] < 1000:  # Beyond that, its running sums are too coarse in float32.
            assert all(job().argmax(2).tolist() == crf.decode(scores, mask) for job in jobs.values())
        theirs, *ours = race({"crf": partial(crf.decode, scores, mask), **jobs}).values()
        print_row([shape[0], f"{shape[1]:,}", duration(theirs), *beside(theirs, ours)])
