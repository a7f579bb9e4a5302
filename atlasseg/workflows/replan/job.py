"""What one replan has to do: its two cases, read and checked, and the ROIs to carry."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from atlasseg.contouring.derived.definitions import Derived
from atlasseg.contouring.replanning.rois import EarlierRoi
from atlasseg.formats.cases import Case, read_case
from atlasseg.formats.sources import Source
from atlasseg.formats.text.site import Site
from atlasseg.imaging.cases import notices_of, volume_digest
from atlasseg.runtime.errors import InputError
from atlasseg.runtime.paths import real_path
from atlasseg.workflows.batch.reuse import inputs_digest
from atlasseg.workflows.options import Options
from atlasseg.workflows.replan.choosing import chosen_rois
from atlasseg.workflows.replan.identity import check_same_patient, identity_notices


@dataclass(frozen=True, eq=False)
class Replan:
    """`rois` are the earlier case's. The new case's own contours are never opened."""

    new: Case
    earlier: Case
    rois: tuple[EarlierRoi, ...]
    site: Site
    derived: tuple[Derived, ...]

    def digest(self) -> str:
        """Of all that decides the output."""
        rois = list(map(_contents, self.rois))
        site = self.site.holes, self.derived, self.derived and self.site.dictionary
        return inputs_digest(self.new, inputs_digest(self.earlier), rois, site)

    def notices(self) -> Iterator[str]:
        """What was unusual about the files."""
        yield from self.new.notices
        yield from identity_notices(self.new, self.earlier)
        structures = [roi.structure for roi in self.rois]
        for notice in *self.earlier.notices, *notices_of(structures):
            yield f"in the prior: {notice}"
        if blank := [repr(each.name) for each in structures if each.is_blank]:
            yield f"empty in the prior, and so here too: {', '.join(blank)}"


def read_replan(source: Source, prior: Source, options: Options) -> Replan:
    """In one export that holds both scans, the structure set says which is the earlier."""
    is_one_export, choices = real_path(source.path) == real_path(prior.path), options.choices
    new = read_case(source, choices, None, options.site)
    choices = replace(choices, series=()) if is_one_export else choices
    earlier = read_case(prior, choices, lambda _: True, options.site, as_atlas=True)
    check_same_patient(new, earlier)
    if is_one_export and volume_digest(new.ct) == volume_digest(earlier.ct):
        raise InputError(
            f"{source.path}: the new CT and the prior are one scan. If the folder has both, "
            "choose the new one with --series"
        )
    new.check_contourable()
    earlier.check_contourable()
    rois = chosen_rois(earlier, options.organs, options.site.dictionary)
    derived = () if options.organs else options.site.derived
    return Replan(new, earlier, tuple(rois), options.site, derived)


def _contents(roi: EarlierRoi) -> object:
    each = roi.structure
    marks = [mark.points_mm.tolist() for mark in each.marks]
    return roi.label, roi.anatomy, each.author, each.mask and volume_digest(each.mask), marks
