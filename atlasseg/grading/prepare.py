"""Makes the coded structure sets, the grading page and the key of a blind study."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np

from atlasseg.anatomy.naming import name_structures, organ_masks, organ_named
from atlasseg.contouring.results import CaseResult
from atlasseg.formats.cases import Case, read_case, read_own_masks
from atlasseg.formats.dicom.choice import Choices
from atlasseg.formats.dicom.contours.rtstruct_writer import Drawn, Provenance, write_rtstruct
from atlasseg.formats.dicom.ct.writer import write_ct
from atlasseg.formats.layout.parts import check_choices
from atlasseg.formats.sources import find_cases
from atlasseg.formats.text.site import Site
from atlasseg.formats.text.tables import write_csv
from atlasseg.grading.sheets import COLUMNS, PAGE_COLUMNS
from atlasseg.grading.study import GAP_DAYS, MANUAL, Entry, Key, new_code, sittings
from atlasseg.imaging.cases import Fingerprint, Structure, joint_digest
from atlasseg.imaging.resample import with_unions
from atlasseg.imaging.volumes import Mask
from atlasseg.metrics.scores import dice
from atlasseg.reports.pages import render
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.output.folder import is_intact, output_folder
from atlasseg.runtime.output.private import write_private
from atlasseg.runtime.paths import AnyPath, AnyPaths, as_paths
from atlasseg.runtime.progress import SILENT, Progress
from atlasseg.workflows.batch.publish import stored_results

GRADERS, KEY = "graders", "key.json"
_STAGE = "Cases"


def prepare_study(
    cases: AnyPaths,
    automatic: AnyPaths,
    out: AnyPath,
    organs: Sequence[str] = (),
    site: Site | None = None,
    choices: Choices | None = None,
    seed: int | None = None,
    progress: Progress = SILENT,
) -> Key:
    """`cases` have the manual contours, and each of `automatic` is an output folder of `segment`.

    Graders get `out/graders`. The key is beside that folder, and only its owner can read it.
    """
    cases, automatic, out = as_paths(cases), as_paths(automatic), Path(out)
    site, choices, sources = site or Site(), choices or Choices(), find_cases(cases, progress)
    check_choices(choices, sources)
    asked = {site.dictionary.require(name).name for name in organs}
    runs = _runs(automatic)
    random = np.random.default_rng(seed)
    orders = sittings(len(sources), len(runs) + 1, random)
    progress.start(_STAGE, len(sources))
    with output_folder(out, [*cases, *automatic]) as output:
        # A new key would orphan every sheet that has been filled in under the old one.
        if (out / KEY).exists() or (out / GRADERS).exists():
            raise InputError(f"{out}: already holds a study. Choose a new folder")
        with output.files() as folder:
            study = _Study(folder / GRADERS, site, asked, random, datetime.now(), [], {})
            for source, order in zip(sources, orders, strict=True):
                case = read_case(
                    source, choices, lambda name: organ_named(name, site.dictionary), site
                )
                study.add(case, _versions(case, runs, site), order)
                progress.advance(_STAGE)
            key = study.finish()
            # Not among the listed files: its checksum would confirm a guess at the versions.
            write_private(out / KEY, key.model_dump_json(indent=2).encode())
    return key


@dataclass(frozen=True, eq=False)
class _Version:
    """`failed` are the organs that it tried and did not draw."""

    masks: Mapping[str, Mask]
    failed: Collection[str] = ()


def _runs(folders: Sequence[Path]) -> dict[Path, dict[str, CaseResult]]:
    """Each folder's results, by the digest of their scans. A version is named after its folder."""
    runs: dict[Path, dict[str, CaseResult]] = {}
    for folder in map(Path.resolve, folders):
        if not (results := stored_results(folder)):
            raise InputError(f"{folder}: is not an output folder of `atlasseg segment`")
        if folder.name in (MANUAL, *(other.name for other in runs)):
            raise InputError(f"{folder}: another version is called {folder.name!r}. Rename it")
        runs[folder] = {result.scan_digest: result for result in results}
    return runs


def _versions(
    case: Case, runs: Mapping[Path, Mapping[str, CaseResult]], site: Site
) -> dict[str, _Version]:
    scan, versions = (
        Fingerprint.of(case.ct).digest,
        {MANUAL: _Version(_masks(case.structures, site))},
    )
    for folder, results in runs.items():
        if (result := results.get(scan)) is None:
            raise InputError(f"{folder}: has no output for {case.source.name}. Segment it first")
        if result.command != "segment" or not is_intact(folder / result.case):
            raise InputError(f"{folder / result.case}: is not as `atlasseg segment` left it")
        masks = _masks(read_own_masks(folder / result.case, site=site), site)
        versions[folder.name] = _Version(masks, result.organs.keys() - masks.keys())
    return versions


def _masks(structures: Sequence[Structure], site: Site) -> dict[str, Mask]:
    masks = organ_masks(name_structures(structures, site.dictionary), structures)
    return with_unions(masks, {organ.name: organ.parts for organ in site.dictionary})


@dataclass(frozen=True, eq=False)
class _Study:
    folder: Path
    site: Site
    asked: set[str]
    random: np.random.Generator
    created: datetime
    entries: list[Entry]
    patient_ids: dict[str, str]

    def add(self, case: Case, versions: Mapping[str, _Version], order: Sequence[int]) -> None:
        """Every version has the same organs, names, colours, tags and manner of drawing."""
        manual = versions[MANUAL].masks
        drawn = [
            o for o in self.site.dictionary if o.name in manual and o.name in (self.asked or manual)
        ]
        shown = [
            organ for organ in drawn if all(organ.name in each.masks for each in versions.values())
        ]
        if not shown:
            raise InputError(f"{case.source.path}: its versions have no organ in common")
        series = case.series or write_ct(case.ct, self.folder / "ct" / self._code())
        patient_id = series.file.text("PatientID")
        if twin := next((n for n, other in self.patient_ids.items() if other == patient_id), None):
            raise InputError(
                f"{twin} and {case.source.name} have one PatientID, so their versions cannot be "
                "kept a week apart. Leave one out, or give each patient an ID of their own"
            )
        self.patient_ids[case.source.name] = patient_id
        for sitting, version in enumerate((list(versions)[n] for n in order), start=1):
            code, masks = self._code(), versions[version].masks
            path = self.folder / f"sitting-{sitting}" / f"{code}.dcm"
            path.parent.mkdir(parents=True, exist_ok=True)
            made = Provenance(code, "For blind grading, not for treatment", created=self.created)
            write_rtstruct(
                path, series, [Drawn(o, masks[o.name]) for o in shown], made, self.site.holes
            )
            entry = Entry(
                code=code,
                case=case.source.name,
                version=version,
                sitting=sitting,
                dice={o.name: round(dice(masks[o.name], manual[o.name]), 4) for o in shown},
                missed=tuple(o.name for o in drawn if o.name in versions[version].failed),
            )
            self.entries.append(entry)

    def _code(self) -> str:
        return new_code([entry.code for entry in self.entries], self.random)

    def finish(self) -> Key:
        # Codes are random, so their order is a shuffle.
        entries = sorted(self.entries, key=lambda entry: (entry.sitting, entry.code))
        names = {organ: self.site.dictionary[organ].roi_name for e in entries for organ in e.dice}
        sets = [
            {
                "code": e.code,
                "sitting": e.sitting,
                "patient": self.patient_ids[e.case],
                "organs": [names[o] for o in e.dice],
            }
            for e in entries
        ]
        study = {
            "id": joint_digest(sets)[:12],
            "gapDays": GAP_DAYS,
            "columns": PAGE_COLUMNS,
            "sets": sets,
        }
        (self.folder / "grading.html").write_text(
            render("grading.html", study=study), encoding="utf-8"
        )
        rows = (
            {
                "sitting": e.sitting,
                "patient": self.patient_ids[e.case],
                "code": e.code,
                "organ": names[o],
            }
            for e in entries
            for o in e.dice
        )
        write_csv(self.folder / "sheet.csv", ("sitting", "patient", *COLUMNS), rows)
        return Key(roi_names=names, entries=tuple(entries))
