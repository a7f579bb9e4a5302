import math

import pytest
from matplotlib.figure import Figure

from atlasseg.reports.charts import box_plots


@pytest.mark.parametrize("lens", [[math.inf] * 3, [2.0, math.inf, math.inf]])
def test_a_missed_organ_is_plotted_above_every_real_distance(monkeypatch, lens):
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    box_plots({"Lens_L": {"fast": lens}, "Larynx": {"fast": [20.0, 30.0, 40.0]}}, "HD95, mm")
    [axes] = figures[0].axes
    top_of_box, _ = (box.get_path().vertices[:, 1].max() for box in axes.patches)
    assert top_of_box > 40
    labels = [label.get_text() for label in axes.get_yticklabels()]
    assert (labels[-1], axes.get_yticks()[-1]) == ("missed", pytest.approx(top_of_box))
