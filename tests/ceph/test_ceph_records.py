from contextlib import nullcontext

import numpy as np
from support import files_in

from atlasseg.ceph import validating
from atlasseg.ceph.clinical.synthetic import PIXEL_MM, write_synthetic
from atlasseg.ceph.engine.search import Fit
from atlasseg.runtime.cluster.tasks import Compute, start_cluster


def record_in(folder):
    files = {path.relative_to(folder): data for path, data in files_in(folder).items()}
    kept = ("report.html", "errors.csv", "summary.json", "fold-1", "fold-2")
    return {path: data for path, data in files.items() if path.parts[0] in kept}


def test_a_validation_keeps_each_earlier_record_whole(tmp_path, monkeypatch):
    images, points, out = (tmp_path / name for name in ("images", "points", "out"))
    write_synthetic(images, points, range(10))

    def searched(cluster, model, cases, *_):
        return [Fit(case.traced.places + 1, np.ones(19), 1.0) for case in cases]

    monkeypatch.setattr(validating, "trained", lambda *_: None)
    monkeypatch.setattr(validating, "_searched", searched)
    records = []
    with start_cluster(Compute(workers=1)) as cluster:
        monkeypatch.setattr(validating, "start_cluster", lambda *_: nullcontext(cluster))
        for seed, pixel_mm in (0, PIXEL_MM), (0, PIXEL_MM), (0, None), (1, None):
            validating.validate(images, points, out, 2, seed=seed, pixel_mm=pixel_mm)
            records.append(record_in(out))
    assert [record_in(folder) for folder in sorted(out.glob("earlier/*"))] == records[1:3]
