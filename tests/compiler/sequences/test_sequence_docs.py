"""Runs docs/sequences.md as it is written."""

import math
import re
from pathlib import Path

import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from support import require_torch, snippets_of

import shieldc

PAGE = snippets_of("sequences.md")


def test_the_tagging_recipe(capsys):
    require_torch("2.8")
    code, printed = PAGE["Tagging with a Hugging Face model"].values()
    try:
        snapshot_download(re.search(r'"(\S+/\S+)"', code)[1], allow_patterns=["*.json", "vocab.txt", "*.safetensors"])
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    names = {name: getattr(transformers, name) for name in re.findall(r"Auto\w+", code)}
    exec(code, names := names | {"torch": torch, "shieldc": shieldc})
    assert capsys.readouterr().out.endswith(printed)
    # Words in an odd order make even a good tagger break the scheme.
    words = ["of", "the", "York", "New", "Bank", "United", "Nations", "Lovelace", "de", "Cruz", "in", "States"]
    orders = torch.rand(40, len(words), generator=torch.Generator().manual_seed(0)).argsort(1).tolist()
    names["sentences"] = [[words[each] for each in order[: 4 + row % 9]] for row, order in enumerate(orders)]
    exec(code[code.index("batch =") :], names)
    shield, mask, logits = names["shield"], names["mask"], names["model"](**names["batch"]).logits
    assert mask.sum(1).tolist() == list(map(len, names["sentences"]))
    assert not shield.satisfied(logits, mask=mask).all()
    assert shield.satisfied(torch.eye(9)[names["best"]], mask=mask).all()


def test_a_head_with_padding_and_training():
    tags = ["PAD", "O", *(f"{letter}-{kind}" for kind in ("PER", "LOC", "ORG", "MISC") for letter in "BI")]
    shield = shieldc.compile(text=PAGE["Tagging schemes"]["text"], labels=tags, scores="logits")
    logits, labels = torch.zeros(1, 4, 10).index_fill(2, torch.tensor(0), 9), torch.tensor([[-100, 2, -100, 3]])
    assert not shield.decode(logits)[..., 0].any()
    exec(PAGE["Training a tagger"]["python"], names := {"torch": torch} | locals())
    # All valid pairs are equally likely: one of five tags first, and then one of those, or the I of its own B.
    assert names["loss"].item() == pytest.approx(math.log(5 * 5 + 4) / 2)


def test_the_example_of_phases(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    example = PAGE["Phases of a process"]
    Path("rules.txt").write_text(example["text"])
    exec(example["python"], {"torch": torch, "shieldc": shieldc})
    assert capsys.readouterr().out.splitlines() == re.findall(r"# (tensor.*)", example["python"])
