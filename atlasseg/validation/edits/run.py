"""The `edits` command."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from datetime import datetime
from pathlib import Path

from atlasseg.formats.dicom.choice import Choices
from atlasseg.formats.layout.parts import check_choices
from atlasseg.formats.sources import find_cases
from atlasseg.metrics.scores import SURFACE_TOLERANCE_MM, check_tolerance
from atlasseg.runtime.cluster.tasks import Compute, start_cluster
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.output.folder import output_folder
from atlasseg.runtime.paths import AnyPath
from atlasseg.runtime.progress import SILENT, Progress
from atlasseg.runtime.scheduling import InProcess
from atlasseg.runtime.text import as_text
from atlasseg.validation.edits import summaries
from atlasseg.validation.edits.comparing import Compared, Settings, compare_scan
from atlasseg.validation.edits.exports import read_export
from atlasseg.validation.edits.pairing import Pair, pair_up
from atlasseg.validation.edits.records import CaseEdits, Edits, LeftOut
from atlasseg.validation.edits.report import OUTPUTS, write_outputs
from atlasseg.validation.edits.results import Ours, find_results
from atlasseg.workflows.options import Options

_STAGE = "Comparing"
# Fewer scans than this are done sooner than workers start.
_MANY_SCANS = 16
_MAX_REASONS = 12


def edits(
    results: AnyPath,
    approved: AnyPath,
    out: AnyPath,
    options: Options | None = None,
    tolerance_mm: float = SURFACE_TOLERANCE_MM,
    progress: Progress = SILENT,
) -> Edits:
    """Compare our results with the approved sets of their scans, and write the report.

    Raises `InputError` if nothing pairs.
    """
    results, approved, options = Path(results), Path(approved), options or Options()
    check_tolerance(tolerance_mm)
    asked = {options.site.dictionary.require(name).name for name in options.organs}
    for path in results, approved:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
    with output_folder(Path(out), [results, approved], "edits") as output:
        output.check_files(OUTPUTS)
        scans, left_out = _paired(results, approved, options)
        settings = Settings(options.site, asked, tolerance_mm)
        compared = list(_compared(scans, settings, options.compute, progress))
        left_out += [each for scan in compared for each in scan.left_out]
        if not (cases := _in_order([scan.case for scan in compared if scan.case])):
            raise _nothing_pairs(results, approved, left_out)
        if missing := asked - {name for case in cases for name in case.organs}:
            raise InputError(f"no paired case has a contour of {', '.join(sorted(missing))}")
        failed = [scan.failed for scan in compared if scan.failed]
        found = Edits(
            created=datetime.now().replace(microsecond=0),
            surface_tolerance_mm=tolerance_mm,
            cases=tuple(cases),
            organs=summaries.summarise(cases),
            review=summaries.foresight(cases, summaries.is_changed),
            review_of_major_edits=summaries.foresight(cases, summaries.is_much_changed),
            library_candidates=tuple(summaries.candidates(cases, failed)),
            left_out=tuple(sorted(left_out, key=lambda each: (each.kind, each.path))),
        )
        with output.files() as folder:
            write_outputs(folder, found)
    return found


def _paired(
    results: Path, approved: Path, options: Options
) -> tuple[list[list[Pair]], list[LeftOut]]:
    found = list(find_results(results)) if results.is_dir() else []
    if not found:
        raise InputError(
            f"{results}: holds no result of atlasseg. Give the --out folder of segment or replan, "
            "or the node's, and then the approved sets"
        )
    export = read_export(approved, options.choices)
    if not (export.sets or export.left_out):
        raise InputError(f"{approved}: holds no RT Structure Set, DICOM Segmentation or masks")
    matched = {choice for each in export.sets for choice in each.chosen_by}
    if unmatched := set(options.choices.structure_sets) - matched:
        raise InputError(f"--structure-set {min(unmatched)!r} matches nothing")
    if series := options.choices.series:
        check_choices(Choices(series), find_cases([approved]))
    pairing = pair_up([each for each in found if isinstance(each, Ours)], export)
    unread = [each for each in found if isinstance(each, LeftOut)]
    return pairing.scans, [*unread, *export.left_out, *pairing.left_out]


def _compared(
    scans: Sequence[Sequence[Pair]], settings: Settings, compute: Compute, progress: Progress
) -> Iterator[Compared]:
    is_alone = len(scans) < _MANY_SCANS or compute.workers == 1
    progress.start(_STAGE, len(scans))
    with nullcontext(InProcess()) if is_alone else start_cluster(compute, progress) as runner:
        for pending in [runner.read(compare_scan, tuple(pairs), settings) for pairs in scans]:
            yield pending.result()
            progress.advance(_STAGE)


def _in_order(cases: Sequence[CaseEdits]) -> list[CaseEdits]:
    """By date. Cases of one name, from several runs' folders, go by their paths."""
    counts = Counter(each.case for each in cases)
    named = [e.model_copy(update={"case": e.result}) if counts[e.case] > 1 else e for e in cases]
    return sorted(named, key=lambda each: (each.date, each.case))


def _nothing_pairs(results: Path, approved: Path, left_out: Sequence[LeftOut]) -> InputError:
    # The sets' reasons say more than the results' do.
    ordered = sorted(left_out, key=lambda each: not each.path.startswith(as_text(str(approved))))
    lines = [f"\n  {each}" for each in ordered[:_MAX_REASONS]]
    if len(ordered) > _MAX_REASONS:
        lines.append(f"\n  and {len(ordered) - _MAX_REASONS} more")
    return InputError(f"nothing in {approved} pairs with a result in {results}:{''.join(lines)}")
