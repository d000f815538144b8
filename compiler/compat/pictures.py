"""PiShield's picture of a 2-D model."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import torch

from shieldc.runtime.files import StrPath
from shieldc.runtime.training.plotting import draw_scores, new_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def draw_classes(
    model: torch.nn.Module,
    draw: "Callable[[Axes, int], object] | None" = None,
    path: StrPath | None = None,
    device: torch.device | str = "cpu",
    show: bool = False,
) -> "Figure":
    """`shieldc.plot_scores` on `device`. `draw(ax, label)` overlays each panel, and `path` gets a copy."""
    figure = draw_scores(new_figure(in_pyplot=show), model.to(device))
    if draw is not None:
        for label, panel in enumerate(figure.axes):
            draw(panel, label)
    if path is not None:
        figure.savefig(path)
    if show:
        from matplotlib import pyplot

        pyplot.show()
        pyplot.close(figure)
    return figure
