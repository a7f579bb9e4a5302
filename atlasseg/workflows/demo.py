"""The whole job on synthetic patients, offline."""

from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from atlasseg.anatomy.organs import standard_dictionary
from atlasseg.anatomy.phantom import Phantom, make_phantom
from atlasseg.contouring.results import CaseResult
from atlasseg.formats.cases import write_nifti_case
from atlasseg.formats.dicom.contours.rtstruct_writer import Drawn, Provenance, write_rtstruct
from atlasseg.formats.dicom.ct.writer import write_ct
from atlasseg.runtime.cluster.tasks import Compute
from atlasseg.runtime.output.folder import output_folder
from atlasseg.runtime.progress import SILENT, Progress
from atlasseg.workflows.options import Options
from atlasseg.workflows.score import Comparison, compare
from atlasseg.workflows.segment import segment

_ATLAS_SEEDS = range(1, 8)
_TARGET_SEED = 100
EXAMPLE_SITE = files("atlasseg.anatomy") / "head_and_neck_site.toml"
EXAMPLE_TOLERANCES = files("atlasseg.anatomy") / "head_and_neck_tolerances.toml"
_STAGE = "Making synthetic patients"


@dataclass(frozen=True)
class Demo:
    """The synthetic patient's result, its scores against the true organs, and its folder."""

    result: CaseResult
    comparison: Comparison
    folder: Path


def run_demo(out: Path, compute: Compute | None = None, progress: Progress = SILENT) -> Demo:
    """Make `library/` and `patient/` under `out`, and contour the patient into `results/`.

    `example-site.toml` and `example-tolerances.toml` are for the user to copy.
    """
    progress.start(_STAGE, len(_ATLAS_SEEDS) + 1)
    with output_folder(out) as output:
        with output.files() as staging:
            (staging / "example-site.toml").write_bytes(EXAMPLE_SITE.read_bytes())
            (staging / "example-tolerances.toml").write_bytes(EXAMPLE_TOLERANCES.read_bytes())
        with output.folder("library") as library:
            for seed in _ATLAS_SEEDS:
                phantom = make_phantom(seed)
                write_nifti_case(library / f"synthetic_{seed}", phantom.ct, phantom.masks)
                progress.advance(_STAGE)
        with output.folder("patient") as patient:
            write_dicom_phantom(make_phantom(_TARGET_SEED), patient)
            progress.advance(_STAGE)
    options = Options(compute=compute or Compute())
    [result] = segment([out / "patient"], out / "library", out / "results", options, progress)
    folder = out / "results" / result.case
    return Demo(result, compare(folder, out / "patient"), folder)


def write_dicom_phantom(phantom: Phantom, folder: Path) -> None:
    """Write the CT in `ct/`, and its true organs as `rtstruct.dcm`."""
    series = write_ct(phantom.ct, folder / "ct")
    truth = [Drawn(standard_dictionary()[name], mask) for name, mask in phantom.masks.items()]
    made = Provenance("SYNTHETIC", "The true organs of a synthetic patient")
    write_rtstruct(folder / "rtstruct.dcm", series, truth, made, "keyhole")
