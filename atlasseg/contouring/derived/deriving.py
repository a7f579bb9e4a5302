"""Makes and judges derived structures. One is never better than its worst part."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from atlasseg.contouring.derived.definitions import Derived, Part
from atlasseg.contouring.derived.parts import Found, Stock
from atlasseg.contouring.results import Finding
from atlasseg.contouring.verdicts.coverage import across_gaps
from atlasseg.contouring.verdicts.findings import finding, of_part
from atlasseg.contouring.verdicts.judge import Contoured, verdict
from atlasseg.contouring.verdicts.shape import edges_met
from atlasseg.contouring.verdicts.wording import Code
from atlasseg.imaging.margins.growing import with_margin
from atlasseg.imaging.planes.stack import Stack
from atlasseg.imaging.resample import resample_mask, union
from atlasseg.imaging.volumes import Mask


def derive(derived: Sequence[Derived], stock: Stock, scan: Stack) -> list[Contoured]:
    """Those that are exported. Each of `derived` comes after its parts, as a `Site` has them.

    Every mask lies on the scan's lattice. `Stack.of_grid` serves for a scan that is not DICOM.
    """
    made: dict[str, Contoured] = {}
    for each in derived:
        of, within, minus = (
            [_find(part, each, stock, made, derived) for part in parts]
            for parts in (each.of, each.within, each.minus)
        )
        made[each.organ.name] = _judged(_Making(each, _joined(of), within, _joined(minus)), scan)
    return [made[each.organ.name] for each in derived if each.export]


def _find(
    part: Part,
    whole: Derived,
    stock: Stock,
    made: Mapping[str, Contoured],
    derived: Sequence[Derived],
) -> list[Found]:
    if part.is_derived:
        return [Found(made[part.name])]
    if part.is_roi:
        return stock.rois(part, derived)
    return [stock.organ(organ, whole.prefer) for organ in part.organs]


def _joined(groups: Iterable[Sequence[Found]]) -> list[Found]:
    return [found for group in groups for found in group]


@dataclass(frozen=True, eq=False)
class _Making:
    """A definition with the contours of its parts."""

    derived: Derived
    of: Sequence[Found]
    within: Sequence[Sequence[Found]]
    minus: Sequence[Found]

    @property
    def parts(self) -> list[Found]:
        return _joined([self.of, *self.within, self.minus])

    def __str__(self) -> str:
        margin = self.derived.margin
        steps = [
            _listed(self.of),
            *([f"a margin of {margin}"] if any(margin) else []),
            *(f"within {_listed(each)}" for each in self.within),
            *([f"minus {_listed(self.minus)}"] if self.minus else []),
        ]
        return "; ".join(steps)


def _listed(parts: Sequence[Found]) -> str:
    return " and ".join(str(each) for each in parts if each.needed)


def _judged(making: _Making, scan: Stack) -> Contoured:
    organ, parts = making.derived.organ, [each.contoured for each in making.parts]
    mask, findings = None, _carried(parts)
    if all(each.contoured.mask for each in making.parts if each.needed):
        mask, own = _shaped(making, scan)
        findings += own
    if mask and not any(each.code == Code.MISSING_SLICES for each in findings):
        findings += across_gaps(mask, scan)
    result = verdict(
        organ,
        mask,
        findings,
        atlas_count=min(filter(None, (part.result.atlas_count for part in parts)), default=0),
        made_from=str(making),
    )
    return Contoured(organ, result, mask, notices=tuple(_choices(making)) if mask else ())


def _choices(making: _Making) -> Iterator[str]:
    """Whose contour of an organ was used, wherever that might have been the other's."""
    for each in making.parts:
        used = f"{making.derived.organ.name} is made from {_whose(each)}"
        is_our_organ = not (each.is_own or each.contoured.result.made_from)
        if each.instead_of:
            yield f"{used}, and not from {_whose(each.instead_of)}"
        elif is_our_organ and making.derived.prefer == "physician":
            yield f"{used}, as no contour of the physician's was read for it"


def _whose(found: Found) -> str:
    return str(found) if found.is_own else f"the automatic {found}"


def _carried(parts: Sequence[Contoured]) -> list[Finding]:
    """Each of the parts' findings once, under the name of the part that it began with."""
    findings = [
        each if "part" in each.about else of_part(part.organ, each)
        for part in parts
        for each in part.result.findings
    ]
    return list({each.reason: each for each in findings}.values())


def _shaped(making: _Making, scan: Stack) -> tuple[Mask | None, list[Finding]]:
    mask, findings = _union(making.of), list[Finding]()
    if any(margin := making.derived.margin):
        bare, mask = mask, with_margin(mask, margin, scan)
        findings += _on_the_margin(bare, mask, making.of, scan)
    whole = scan.grid.reoriented()
    grid = whole.cropped(whole.window_round(mask.grid.corners_mm))
    voxels = resample_mask(mask, grid).voxels
    for each in making.within:
        voxels &= resample_mask(_union(each), grid).voxels
    if making.minus:
        voxels &= ~resample_mask(_union(making.minus), grid).voxels
    mask = scan.on_planes(Mask(grid, voxels).trimmed())
    return (None, [finding(Code.NOTHING_LEFT)]) if mask.is_empty else (mask, findings)


def _union(parts: Sequence[Found]) -> Mask:
    return union([each.contoured.mask for each in parts if each.contoured.mask])


def _on_the_margin(bare: Mask, mask: Mask, of: Sequence[Found], scan: Stack) -> Iterator[Finding]:
    """Where one of our own contours leaves the scan, it has already been judged for that."""
    grid = scan.grid.reoriented()
    ours = [each.contoured.mask for each in of if each.contoured.mask and not each.is_own]
    judged = {edge for each in ours for edge in edges_met(each.reoriented(), grid)}
    last = mask.grid.shape[2] - 1
    for edge in edges_met(mask, grid.padded(1)):
        if edge not in judged:
            k = {"lower": 1, "upper": last - 1}.get(edge, last // 2)
            yield finding(Code.MARGIN_CUT, mask, [k], edge=edge)
    if union([bare, mask]).volume_cc == bare.volume_cc == mask.volume_cc:
        yield finding(Code.MARGIN_TOO_FINE)


def with_one_outline(organs: Sequence[Contoured], derived: Sequence[Contoured]) -> list[Contoured]:
    """Both lists. A derived outline of the patient, as with a bolus, takes the body's place."""
    if any(each.mask and each.organ.roi_type == "EXTERNAL" for each in derived):
        organs = [replace(each, organ=each.organ.unless_outline()) for each in organs]
    return [*organs, *derived]
