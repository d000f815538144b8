"""`shieldc.plot_scores`. matplotlib is an extra, so it is imported only when a plot is asked for."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import Module

from ..errors import ShieldError
from ..module import ShieldModule
from ..stored.rules import Labels
from ..text import counted, printable
from .batches import check_shield, device_of, evaluating

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PANEL_INCHES = 2.6
_POINTS_A_BATCH = 8192


def plot_scores(
    model: Module, shield: ShieldModule | None = None, *, names: Sequence[str] | None = None, resolution: int = 200
) -> "Figure":
    """Draw each label's score over the unit square, for a model of two inputs; corrected, if given a shield.

    `figure.axes[label]` is that label's panel. Its title comes from `names`, or else from the shield.
    """
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise ShieldError(
            'plotting needs matplotlib: run `pip install ".[plot]"` in a clone of shieldc, or `pip install matplotlib`'
        ) from error
    if shield is not None:
        check_shield(shield)
    if not isinstance(resolution, int) or resolution < 1:
        raise ShieldError(f"expected a resolution of at least 1 point a side, found {resolution!r}")
    maps = _score_maps(model, shield, resolution)
    count = len(maps)
    if names is None:
        names = [(shield._manifest.labels.name(label) if shield else "") or f"y_{label}" for label in range(count)]
    elif len(names) != count:
        raise ShieldError(f"expected {counted(count, 'name')}, one for each label, found {len(names)}")
    # One scale for all panels. It grows past [0, 1] only for scores that are not probabilities.
    finite = maps.nan_to_num(0.0, 0.0, 0.0)
    least, most = min(float(finite.min()), 0.0), max(float(finite.max()), 1.0)

    across = count if count <= 4 else math.ceil(math.sqrt(count))
    down = math.ceil(count / across)
    # A figure outside pyplot needs no display, and is freed like any object.
    figure = Figure((across * _PANEL_INCHES + 0.7, down * _PANEL_INCHES), layout="constrained")
    for label, name in enumerate(names):
        panel = figure.add_subplot(down, across, label + 1)
        image = panel.imshow(maps[label].numpy(), "RdBu_r", origin="lower", extent=(0, 1, 0, 1), vmin=least, vmax=most)
        panel.set_title(printable(name), parse_math=False)
        if label == across - 1:
            # As an inset, the colour bar stays out of figure.axes.
            figure.colorbar(image, cax=panel.inset_axes((1.06, 0, 0.05, 1)))
    return figure


def _score_maps(model: Module, shield: ShieldModule | None, resolution: int) -> Tensor:
    """Returns the scores at the centres of a grid's cells, as (labels, second input, first input)."""
    device = device_of(model) if shield is None else device_of(model, shield)
    dtype = next((weight.dtype for weight in model.parameters() if weight.is_floating_point()), None)
    centres = (torch.arange(resolution) + 0.5) / resolution
    points = torch.cartesian_prod(centres, centres).flip(1).to(device, dtype)
    with evaluating(model):
        scores = torch.cat([model(batch) for batch in torch.split(points, _POINTS_A_BATCH)])
        if scores.dim() not in (1, 2) or len(scores) != len(points) or not scores.numel():
            raise ShieldError("expected a model that maps (points, 2) to scores of shape (points, labels)")
        scores = scores.reshape(len(points), -1)
        if shield is not None:
            scores = shield(scores)
            if shield._manifest.settings.scores == "logits":
                scores = _probabilities(scores, shield._manifest.labels)
    return scores.float().cpu().t().reshape(-1, resolution, resolution)


def _probabilities(logits: Tensor, labels: Labels) -> Tensor:
    probabilities = logits.sigmoid()
    for head in labels.softmax:
        probabilities[:, list(head.classes)] = logits[:, list(head.classes)].softmax(1)
    return probabilities
