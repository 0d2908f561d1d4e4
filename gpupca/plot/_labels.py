"""Names beside points, kept clear of each other. A leader line is drawn only to one that moved."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patheffects import withStroke
from matplotlib.text import Text

from .._arrays.types import Host
from ._layout import PLAIN_TEXT, POINTS_PER_INCH, size_in_points

# In points. A name stands this far from its point, and keeps this much room around it.
NEAR, PADDING = 2.5, 0.75
# In points: the further distances that a name may move to, at which it gets a leader.
DISTANCES = (9, 15, 22, 30, 39, 49, 60, 72, 85, 100, 120, 145, 175, 210, 250)
N_DIRECTIONS = 24
# As points of distance: the cost of each radian off the best direction, and of hiding a point.
TURNING_COST, HIDING_COST = 4, 12
# Where an arrow's shaft counts as a point, as shares of its length.
ALONG_SHAFT = np.linspace(0.1, 0.97, 24)

HALO = [withStroke(linewidth=2, foreground="white", alpha=0.8)]
LEADER_STYLE: dict[str, Any] = {"colors": "0.1", "linewidths": 0.7, "linestyles": ":"}


def label_points(
    ax: Axes,
    points: Host,
    names: Sequence[str],
    *,
    away_from: Any = (0, 0),
    are_tips: bool = False,
    **style: Any,
) -> None:
    """Name each point on its outer side. The earlier names get the better places."""
    centred = {"horizontalalignment": "center", "verticalalignment": "center"}
    style = PLAIN_TEXT | centred | {"path_effects": HALO, "textcoords": "offset points"} | style
    texts = [
        ax.annotate(name, tuple(point), (0, 0), annotation_clip=False, in_layout=False, **style)
        for name, point in zip(names, points, strict=True)
    ]
    # All of a panel's names are placed together.
    placer = next((x for x in ax.artists if isinstance(x, Placer)), None) or Placer(ax)
    shafts = np.multiply.outer(ALONG_SHAFT if are_tips else [], points).reshape(-1, 2)
    placer.add(texts, points, away_from, shafts)
    size_in_points(ax)
    placer.place(None)


class Placer(Artist):
    """Places the names anew at each drawing, when the panel's size is final."""

    zorder = 2.9  # Just before the texts.

    def __init__(self, ax: Axes) -> None:
        super().__init__()
        self._ax = ax
        self._texts: list[Text] = []
        self._points = self._centres = self._obstacles = np.empty((0, 2))
        #: In pixels, from the point to the name, for each name that had to move.
        self.leaders: list[Host] = []
        self.set_in_layout(False)
        ax.add_artist(self)

    def add(self, texts: Sequence[Text], points: Host, centre: Any, obstacles: Host) -> None:
        self._obstacles = np.concatenate([self._obstacles, points, obstacles])
        self._texts += texts
        self._points = np.concatenate([self._points, points])
        self._centres = np.concatenate([self._centres, np.broadcast_to(centre, points.shape)])

    def draw(self, renderer: Any) -> None:
        self.place(renderer)
        LineCollection(self.leaders, figure=self.figure, **LEADER_STYLE).draw(renderer)

    def place(self, renderer: Any) -> None:
        """Give each name the best place that is inside the panel and free, or else hide it."""
        ax, pixels = self._ax, self._ax.figure.dpi / POINTS_PER_INCH
        ax.apply_aspect()
        in_data = (self._points, self._centres, self._obstacles)
        points, centres, obstacles = (ax.transData.transform(x) / pixels for x in in_data)
        corners, taken, self.leaders = ax.bbox.get_points() / pixels, np.empty((0, 2, 2)), []
        is_shown = ((corners[0] <= points) & (points <= corners[1])).all(axis=1)
        for text, point, centre, shown in zip(self._texts, points, centres, is_shown, strict=True):
            text.set_visible(True)
            half = np.array(Text.get_window_extent(text, renderer).size) / pixels / 2 + PADDING
            offsets, edges, costs = _candidates(point - centre, half)
            boxes = point + offsets[:, None, :] + np.array([-half, half])
            is_free = ((corners[0] <= boxes[:, 0]) & (boxes[:, 1] <= corners[1])).all(axis=1)
            is_free &= ~_overlap(boxes, taken).any(axis=1)
            if not (shown and is_free.any()):
                text.set_visible(False)
                continue
            n_hidden = _overlap(boxes, obstacles[:, None, :].repeat(2, axis=1)).sum(axis=1)
            best = np.where(is_free, costs + HIDING_COST * n_hidden**0.5, np.inf).argmin()
            text.set_position(tuple(offsets[best]))
            taken = np.concatenate([taken, boxes[best : best + 1]])
            if best >= N_DIRECTIONS:
                self.leaders.append(np.array([point, point + edges[best]]) * pixels)


def _candidates(outward: Host, half: Host) -> tuple[Host, Host, Host]:
    """Return the places for a name's centre, those of its near edge, and their costs."""
    turns = np.linspace(-np.pi, np.pi, N_DIRECTIONS, endpoint=False)
    angles = np.arctan2(outward[1], outward[0]) + turns
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    distances = np.array([NEAR, *DISTANCES])[:, None]
    edges = distances[:, :, None] * directions
    # The name lies wholly to one side, unless it is nearly straight above or below.
    offsets = edges + np.clip(directions * [3, 1.5], -1, 1) * half
    return (
        offsets.reshape(-1, 2),
        edges.reshape(-1, 2),
        (distances + TURNING_COST * np.abs(turns)).ravel(),
    )


def _overlap(boxes: Host, others: Host) -> Host:
    """Tell which of the others each box meets. A box is its lower left and upper right corners."""
    meets: Host = (boxes[:, None, 0] < others[:, 1]) & (others[:, 0] < boxes[:, None, 1])
    return np.asarray(meets.all(axis=2))
