"""Fuses the atlases' contours of one organ, into a draft that is yet to be corrected and mended."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from atlasseg.anatomy.organs import Organ
from atlasseg.contouring.atlases.atlas import Atlas
from atlasseg.contouring.organs.lenders import Lender, lending
from atlasseg.contouring.organs.refining import Refined
from atlasseg.contouring.recipe import Recipe
from atlasseg.contouring.results import Finding
from atlasseg.contouring.verdicts.findings import finding
from atlasseg.contouring.verdicts.wording import Code
from atlasseg.fusion.correction.corrector import Corrector, chances_of, corrected
from atlasseg.fusion.correction.view import View
from atlasseg.fusion.fuse import Fusion, evened, fuse
from atlasseg.fusion.labels import PropagatedLabels
from atlasseg.fusion.propagation import RegisteredAtlas, mean_image, propagate, ranked
from atlasseg.fusion.settings import Steps
from atlasseg.fusion.tubes import down_to_reach
from atlasseg.imaging.contrast import windowed
from atlasseg.imaging.grid import Grid
from atlasseg.imaging.resample import rescale, seen_from
from atlasseg.imaging.scans import Scans, WorkingScan
from atlasseg.imaging.volumes import Image, Mask
from atlasseg.registration.prepare import at_level
from atlasseg.registration.settings import Region

# A sharp patch's similarity is of no use from further off.
_RIM_MM = 6.0
_EXPECTED_FROM = 8


@dataclass(frozen=True, eq=False)
class Draft:
    """The lenders, the best matched first, and the consensus of their labels.

    With a `region`, their sharp images were registered.
    """

    organ: Organ
    target: WorkingScan
    lenders: Mapping[Lender, RegisteredAtlas]
    labels: PropagatedLabels
    fusion: Fusion
    region: Region | None = None

    @property
    def is_sharp(self) -> bool:
        """Whether it was made from the sharp images."""
        return self.region is not None

    @property
    def slice_mm(self) -> float:
        """The distance between the target's slices."""
        return float(self.target.grid.spacing_mm[2])

    def from_fewer(self, count: int, recipe: Recipe) -> "Draft":
        """As a smaller library would have it, whose lenders are spread evenly over our ranks."""
        lenders = list(self.lenders)
        ranks = np.linspace(0, len(lenders) - 1, count).round().astype(int).tolist()
        fewer = {lenders[n]: self.lenders[lenders[n]] for n in ranks}
        labels = self.labels.of_atlases(ranks)
        fusion = fuse(labels, recipe.fusion, self.target.hu)
        return Draft(self.organ, self.target, fewer, labels, fusion)

    def view(self) -> View | None:
        """What the corrector sees. It has nothing to go by in a coarse draft or an empty one."""
        grid, hu, fusion = self.labels.grid, self.target.sharpest, self.fusion
        if not (self.region and fusion.weighted.voxels.sum() >= 1 and min(grid.shape) > 1):
            return None
        near = hu.cropped(hu.grid.window_round(grid.corners_mm, hu.grid.spacing_mm))
        best = islice(self.lenders.values(), _EXPECTED_FROM)
        expected, _ = mean_image(_close_ups(best, grid, self.region, self.target.grid), grid)
        return View(
            *map(self.as_left, (rescale(near, grid), expected, fusion.weighted, fusion.vote))
        )

    def as_left(self, image: Image) -> Image:
        """Mirrored for a right organ, so that one corrector learns from both sides; and back."""
        return image.mirrored() if self.organ.name.endswith("_R") else image

    def chances(self, correctors: Sequence[Corrector]) -> list[Image]:
        """The chance that each voxel is organ, from each corrector that has anything to say."""
        able = [each for each in correctors if self.organ.kind in each.trees]
        if able and (view := self.view()):
            return [self.as_left(each) for each in chances_of(self.organ.kind, view, able)]
        return []

    def uncorrected(self) -> Image:
        """The support as it is cut where no corrector has a say."""
        voxels_mm = [atlas.mask.grid.spacing_mm for atlas in self.lenders.values()]
        organ, voxel_mm = self.organ, np.median(voxels_mm, axis=0)
        return evened(
            self.fusion, self.labels, voxel_mm, bone=organ.bone, in_pieces=organ.in_pieces
        )

    def corrected(self, chances: Sequence[Image]) -> Image:
        """The support under these chances, or the fusion's own if there are none."""
        support = self.fusion.support
        return corrected(support, chances, bone=self.organ.bone) if chances else support

    def on_scan(self, image: Image) -> Image:
        """An image of the fusion's grid on the scan's own voxels."""
        grid, scan = image.grid, self.target.grid
        rim_mm = (grid.spacing_mm - scan.spacing_mm) / 2
        return rescale(image, scan.cropped(scan.window_round(grid.corners_mm, rim_mm)))

    def cut(self, support: Image) -> Mask:
        """The scan's own voxels that have half of the support or more."""
        on_scan = self.on_scan(support)
        return Mask(on_scan.grid, on_scan.voxels >= 0.5)


def draft_organ(
    organ: Organ, scans: Scans, atlases: Sequence[Atlas], refined: Refined, recipe: Recipe
) -> Draft | Finding:
    """The consensus of the propagated labels, or why there is none."""
    target = scans[recipe.local_detail_mm]
    if not (lenders := lending(organ, atlases, refined.deformations, recipe.local_detail_mm)):
        return finding(Code.NO_ATLAS)
    if refined.grid is None:
        return finding(Code.OUTSIDE_SCAN)
    return _fused(organ, target, lenders, refined.grid, refined.region, recipe)


def _fused(
    organ: Organ,
    target: WorkingScan,
    lenders: Mapping[Lender, RegisteredAtlas],
    grid: Grid,
    region: Region | None,
    recipe: Recipe,
) -> Draft:
    atlases, settings = list(lenders.values()), recipe.fusion
    is_tube = organ.tube and recipe.tubes.enabled
    labels = propagate(atlases, grid, tube=is_tube)
    if is_tube:
        labels = down_to_reach(labels, recipe.tubes.reach)
    if not region:
        labels = (
            ranked(labels, atlases, target, settings) if isinstance(settings, Steps) else labels
        )
        return Draft(organ, target, lenders, labels, fuse(labels, settings, target.hu))
    hu = target.sharpest.cropped(target.sharpest.grid.window_round(grid.corners_mm, _RIM_MM))
    if isinstance(settings, Steps):
        seen = _close_up(target, hu, region, target.grid)
        labels = ranked(labels, _close_ups(atlases, grid, region, target.grid), seen, settings)
    fusion = fuse(labels, settings, hu)
    return Draft(organ, target, lenders, replace(labels, similarity=()), fusion, region)


def _close_up(scan: WorkingScan, hu: Image, region: Region, target: Grid) -> WorkingScan:
    """With this part of the sharp image as its working image."""
    voxel_mm = region.levels[-1].voxel.mm(target.spacing_mm)
    return replace(scan, hu=hu, windowed=at_level(windowed(hu), voxel_mm))


def _close_ups(
    atlases: Iterable[RegisteredAtlas], grid: Grid, region: Region, target: Grid
) -> Iterator[RegisteredAtlas]:
    """One at a time, since together they would take more memory than all the rest."""
    for atlas in atlases:
        hu = seen_from(grid, atlas.scan.sharpest, atlas.deformation)
        yield replace(atlas, scan=_close_up(atlas.scan, hu, region, target))
