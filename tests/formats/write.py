"""Writes sample files and their outputs with whichever shieldc is importable, for tests/test_formats.py to load.

python tests/formats/write.py tests/formats/VERSION

Run it with a release, when that brings a new format version. It uses only public names, and replaces no file.
"""

import json
import lzma
import math
import pickle
import shutil
import sys
import tempfile
import warnings
from pathlib import Path

import torch

import shieldc
from shieldc import compat

NAMED = """\
labels animal cat dog "red light" green café
# Every kind of statement.
animal :- cat
c25 animal :- dog.
not cat :- dog, not green
exactly 1 of "red light", green :- animal
at most 2 of cat, dog, "red light"
café
"""
NUMBERED = "3 :- 0 1\nn3 :- n0 2\n4 :- 3\n4 :- 1\nn2 :- 4 0\n"
EXCLUSIVE = "labels a b c d e free\nexactly 1 of a, b, c\nd :- a\nat least 1 of b, d, e\nnot d or not e\n"
# Some four steps a label. A program of more than 800 steps is written as a loop.
DEEP_LABELS = 210
DEEP = "".join(f"{y} :- {y - 1} {y - 2}\nn{y} :- n{y - 1} {y - 3}\n" for y in range(3, DEEP_LABELS))
HEADS = """\
softmax kind: cat, dog, car
labels animal moving parked
animal <-> cat or dog
not moving or not parked
never parked and dog
"""
# `shared.txt` is INCLUDED.
FORMULAS = """\
labels fraud large decline review approve notify
include "shared.txt"
option fixed fraud, large
assume not fraud or large
define stopped = decline or review
"stop fraud": fraud -> decline
if large and not fraud then review or approve
notify <-> stopped
"""
INCLUDED = "at most 1 of decline, review, approve\n"
WIDE_GROUP = "at most 1 of 0..11\n12 :- 3\n"
THRESHOLDS = [0.3, 0.5, 0.7, 0.125, 0.9, 0.45]

# A file is some 50 KB whatever its rules, so each takes several options.
CASES = {
    "named": (NAMED, {}),
    "pishield": (NUMBERED, {"num_labels": 6, "coherency": "pishield", "range_check": False}),
    "logits_detection_label": (
        NAMED,
        {"scores": "logits", "coherency": "none", "detection_label": True, "order": "as-written"},
    ),
    "detection_threshold": (NUMBERED, {"labels": list("abcdef"), "detection_threshold": 0.3, "order": [4, 2, 0]}),
    "threshold_fixed": (NAMED, {"threshold": 0.3, "fixed": ["dog"]}),
    "logits_thresholds_forced": (EXCLUSIVE, {"scores": "logits", "threshold": THRESHOLDS, "detection_forced": True}),
    "optimal_logits_fixed": (NAMED, {"repair": "optimal", "scores": "logits", "fixed": ["dog"]}),
    "optimal_thresholds_detection": (
        EXCLUSIVE,
        {"repair": "optimal", "threshold": THRESHOLDS, "detection_threshold": 0.6},
    ),
    "optimal_forced": (EXCLUSIVE, {"repair": "optimal", "detection_forced": True}),
    "no_rules": ("", {"num_labels": 6}),
    "looped": (DEEP, {"num_labels": DEEP_LABELS}),
    "wide_group": (WIDE_GROUP, {"num_labels": 13}),
    "nearest": (NAMED, {"repair": "nearest"}),
    "nearest_hierarchy": ("0 :- 1\n0 :- 2\n1 :- 3\n:- 1, 2\n", {"num_labels": 6, "repair": "nearest"}),
    "nearest_logits_thresholds": (
        EXCLUSIVE,
        {"repair": "nearest", "scores": "logits", "threshold": THRESHOLDS, "detection_threshold": 0.6},
    ),
    "nearest_heads": (HEADS, {"repair": "nearest"}),
    "nearest_formulas": (FORMULAS, {"repair": "nearest"}),
    "nearest_outputs": (
        HEADS + "output pet = cat or dog\noutput resting = pet and not moving\n",
        {"repair": "nearest"},
    ),
}
# Its files take another shape of scores, so they have a folder and tests of their own.
SEQUENCE = HEADS + "car -> previous car or next parked\nmoving <-> not previous moving\n"
OTHER_TARGETS = ("named.py", "named.c", "named.onnx", "pishield.pt2", "optimal_forced.onnx")
OTHER_TARGETS += tuple(f"nearest_heads.{suffix}" for suffix in ("py", "c", "onnx", "pt2"))
IN_A_MODEL = ("named", "optimal_forced")
COMPRESSED = ("looped.json", *(f"{name}.pt" for name in CASES if name not in IN_A_MODEL))
COMPRESSED += tuple(name for name in OTHER_TARGETS if name.startswith("nearest") or name.endswith(".pt2"))


def column_thresholds(options):
    threshold = options.get("threshold", 0.5)
    is_list = isinstance(threshold, list)
    thresholds = threshold if is_list else [threshold] * options.get("num_labels", 6)
    if "detection_threshold" in options:
        return [options["detection_threshold"], *thresholds]
    if options.get("detection_label") or options.get("detection_forced"):
        return [0.5 if is_list else threshold, *thresholds]
    return thresholds


def sample_scores(options, generator):
    """Rows without ties, and then rows with ties, extremes, and scores on and next to the thresholds."""
    cuts = torch.tensor(column_thresholds(options))
    is_small, is_logits = len(cuts) < DEEP_LABELS, options.get("scores") == "logits"
    plain = torch.rand(6 if is_small else 1, len(cuts), generator=generator) * 0.98 + 0.01
    extremes = [0.0, 1.0] if options.get("range_check", True) else [-0.5, 0.0, 1.0, 1.5]
    if is_logits:
        plain, cuts = 2 * plain.logit(), cuts.double().logit().float()
        extremes = [-30.0, 30.0] if options.get("repair") == "optimal" else [-math.inf, -45.0, 31.0, math.inf]

    def drawn(values, rows):
        choices = torch.stack([torch.as_tensor(value).expand_as(cuts) for value in values])
        return choices.gather(0, torch.randint(len(values), (rows, len(cuts)), generator=generator))

    near = [cuts, cuts.nextafter(cuts + 1), cuts.nextafter(cuts - 1)]
    tied = [-1.0, 1.0] if is_logits else [0.25, 0.75]
    if not is_small:
        return plain, drawn([*near, *tied, *extremes], 1)
    awkward = torch.cat([torch.stack(near), drawn(tied[1:], 1), drawn(tied, 2), drawn([cuts, *tied], 2)])
    # Under optimal repair, extremes in conflict would leave the choice to the last bits of large sums.
    extreme = torch.where(torch.arange(len(cuts)) % 3 == 1, drawn(extremes, 2), plain[:2])
    return plain, torch.cat([awkward, extreme])


def gradient(call, scores):
    scores = scores.clone().requires_grad_()
    return torch.autograd.grad((call(scores) * torch.arange(1, scores.size(1) + 1)).sum(), scores)[0]


def outputs(shield, options):
    generator = torch.Generator().manual_seed(0)
    plain, awkward = sample_scores(options, generator)
    scores = torch.cat([plain, awkward])
    if "fraud" in shield.labels:
        scores[:, 1] = plain[:, 1] = 0.75  # Every row then obeys the assumption.
    is_ordered = options["repair"] == "ordered"
    is_exact = is_ordered and "threshold" not in options
    # Where rounding may differ, so may the winner of a tie, which takes the whole gradient.
    traced = scores if is_exact else plain
    found = {
        "exact": is_exact,
        "thresholds": column_thresholds(options),
        "untied_rows": len(plain),
        "scores": scores,
        "corrected": shield(scores),
        **{name: shield(scores.to(getattr(torch, name))) for name in ("float16", "bfloat16", "float64")},
        "gradient": gradient(shield, traced),
        "decoded": shield.decode(scores).int(),
        "satisfied": shield.satisfied(scores).int(),
        "loss": shield.loss(scores),
        "product": shield.loss(scores, "product"),
        "lukasiewicz": shield.loss(scores, "lukasiewicz"),
        "loss_gradient": gradient(lambda rows: shield.loss(rows, "product"), plain),
    }
    if getattr(shield, "output_labels", None):
        found |= {"outputs": shield.outputs(plain), "most_specific": shield.most_specific(plain, 0.7)}
    if not is_ordered:
        return found | {
            "semantic": shield.loss(plain, "semantic"),
            "marginals": shield.marginals(plain),
            "nll_goal": (goal := shield.decode(plain).flip(0).int()),
            "nll": shield.nll(plain, goal),
        }
    goal = torch.randint(2, scores.shape, generator=generator)
    return found | {
        "goal": goal,
        "with_goal": shield(scores, goal),
        "goal_gradient": gradient(lambda rows: shield(rows, goal[: len(rows)]), traced),
        "strata": len(shield.strata),
        "first_stratum": shield(scores, None, min(1, len(shield.strata))),
    }


def as_json(value):
    """A tensor as lists, with the fewest digits that give back each float32 or float64."""
    if value.dim():
        return list(map(as_json, value))
    is_narrow = value.is_floating_point() and value.dtype != torch.float64
    return float(str(value.float().numpy())) if is_narrow else value.item()


def write_json(path, entries):
    lines = (f"  {json.dumps(name)}: {json.dumps(value, default=as_json)}" for name, value in entries.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def raised(call, *args, **options):
    try:
        call(*args, **options)
    except shieldc.ShieldError as error:
        return error
    raise AssertionError("expected a ShieldError")


def results(shields):
    """One of each object, modules aside, that the public interface returns or raises."""
    named, row = shields["named"], torch.tensor([0.2, 0.9, 0.7, 0.85, 0.6, 0.4])
    batches = [(row[None], torch.tensor([[1, 1, 0, 1, 0, 1]]))]
    with shieldc.Profiler() as profiler, shieldc.region("step"), shieldc.region("forward"):
        named(row)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        shieldc.compile(text="", num_labels=1)
    return {
        "explanation": named.explain(row),
        "optimal_explanation": shields["optimal_forced"].explain(torch.cat([torch.tensor([0.95]), row])),
        "nearest_explanation": shields["nearest"].explain(row),
        "evaluation": shieldc.evaluate(torch.nn.Identity(), named, batches, loss_fn=torch.nn.BCELoss()),
        "profiler": profiler,
        "error": raised(named, row[:2]),
        "compile_error": raised(shieldc.compile, text="1 :- 0\n0\nnot 1\n"),
        "warning": warned[0].message,
        "slicer": compat.Slicer([2, 0, 1], 1),
        "detection_threshold": compat.DetectionThreshold(0.3),
    }


def public_state(value):
    if isinstance(value, Exception):
        return {}
    if hasattr(value, "__dict__"):
        return {name: public_state(part) for name, part in vars(value).items() if not name.startswith("_")}
    if isinstance(value, dict):
        return [[key, public_state(part)] for key, part in value.items()]
    return list(map(public_state, value)) if isinstance(value, tuple | list) else value


def describe(value):
    kind = "ShieldError" if isinstance(value, shieldc.ShieldError) else type(value).__name__
    has_text = type(value).__str__ is not object.__str__
    return {"class": kind, "text": str(value) if has_text else None, "attributes": public_state(value)}


def model_around(shields):
    return torch.nn.ModuleDict({"linear": torch.nn.Linear(2, 6), **shields})


def write_pickles(folder, shields):
    values = results(shields)
    write_json(folder / "results.json", {name: describe(value) for name, value in values.items()})
    with tempfile.TemporaryDirectory() as scratch:
        rules = Path(scratch, "rules.txt")
        rules.write_text(NUMBERED)
        values |= {"layer": compat.ShieldLayer(6, rules), "loss": compat.ShieldLoss(6, rules, "product")}
    values |= {"shield": shields["named"], "nearest_shield": shields["nearest_heads"]}
    if shutil.which("cc"):
        values["native_shield"] = shieldc.compile(text=NAMED, repair="ordered", backend="native")
    for name, value in values.items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(value))
    torch.save(model_around({name: shields[name] for name in IN_A_MODEL}), folder / "model.pth")
    if hasattr(torch.jit, "load"):
        scripts = {name: torch.jit.load(folder.parent / f"{name}.pt") for name in IN_A_MODEL}
        torch.save(model_around(scripts).state_dict(), folder / "checkpoint.pth")


def write_sequence(folder):
    folder.mkdir()
    shield, generator = shieldc.compile(text=SEQUENCE), torch.Generator().manual_seed(0)
    scores, mask = torch.rand(2, 5, 6, generator=generator), torch.rand(2, 5, generator=generator) < 0.8
    found = {name: getattr(shield, name)(scores, mask=mask).float() for name in ("forward", "satisfied", "marginals")}
    write_json(folder / "outputs.json", {"scores": scores, "mask": mask} | found)
    (folder / "shield.pickle").write_bytes(pickle.dumps(shield))
    for suffix in "pt", "py", "c", "onnx":
        shield.save(path := folder / f"shield.{suffix}")
        Path(f"{path}.xz").write_bytes(lzma.compress(path.read_bytes()))
        path.unlink()


def compiled(text, options):
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "shared.txt").write_text(INCLUDED)
        Path(scratch, "rules.txt").write_text(text, encoding="utf-8")
        return shieldc.compile(Path(scratch, "rules.txt"), **options)


def main(folder):
    if (folder / "pickles").exists():
        sys.exit(f"{folder} already holds a release's files, which are never written again")
    (folder / "pickles").mkdir(parents=True)
    torch.manual_seed(0)
    warnings.simplefilter("ignore")
    cases = {name: (text, {"repair": "ordered"} | options) for name, (text, options) in CASES.items()}
    shields = {name: compiled(*case) for name, case in cases.items()}
    for name, shield in shields.items():
        shield.save(folder / f"{name}.pt")
        text, options = cases[name]
        write_json(folder / f"{name}.json", {"rules": text, "options": options} | outputs(shield, options))
    for name in OTHER_TARGETS:
        shields[Path(name).stem].save(folder / name)
    write_pickles(folder / "pickles", shields)
    write_sequence(folder / "sequence")
    for name in COMPRESSED:
        (folder / f"{name}.xz").write_bytes(lzma.compress((folder / name).read_bytes()))
        (folder / name).unlink()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
