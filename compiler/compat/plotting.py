"""PiShield's plot of a 2-D model."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import torch

from shieldc.runtime.files import StrPath
from shieldc.runtime.training.plotting import plot_scores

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
    """Runs `shieldc.plot_scores` on `device`. `draw(ax, label)` overlays each panel, and `path` gets the image."""
    figure = plot_scores(model.to(device))
    if draw is not None:
        for label, panel in enumerate(figure.axes):
            draw(panel, label)
    if path is not None:
        figure.savefig(path)
    if show:
        from matplotlib import pyplot

        # Only a figure that pyplot tracks can open a window.
        pyplot.figure(FigureClass=lambda **_: figure)  # type: ignore[arg-type]
        pyplot.show()
        pyplot.close(figure)
    return figure
