"""What comes back from the method: the organs that were asked for, and how each atlas served."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from atlasseg.anatomy.organs import Dictionary
from atlasseg.contouring.atlases.atlas import AtlasEntry
from atlasseg.contouring.atlases.rules import Flaw
from atlasseg.contouring.derived.definitions import Derived
from atlasseg.contouring.method import Graph
from atlasseg.contouring.plan import OrganPlan
from atlasseg.contouring.results import AtlasResult
from atlasseg.contouring.screening import Match, refusal
from atlasseg.contouring.verdicts.judge import Contoured, against_twin, judge_union
from atlasseg.contouring.verdicts.wording import AtlasCode, Code, omission
from atlasseg.imaging.cases import Structure
from atlasseg.imaging.planes.stack import Stack

_UNMATCHED = "it does not match the library's mean image, and may be stored the wrong way round"


@dataclass(frozen=True, eq=False)
class Outcome:
    """With an `error`, no organ is fit to export. `atlases` are under their codes.

    `with_derived` makes the structures that are still `to_derive`.
    """

    organs: tuple[Contoured, ...]
    atlases: dict[str, AtlasResult]
    error: str = ""
    to_derive: tuple[Derived, ...] = ()


def collect(graph: Graph, outlined: Sequence[Contoured] = ()) -> Outcome:
    """Wait for the result. An organ that needs the body is left out unless it is `outlined`."""
    tried = graph.matches.result()
    atlases = _atlas_results(graph, tried)
    if error := refusal(tried.values()):
        return Outcome((), atlases, error)
    fused = {name: pending.result() for name, pending in graph.contours.items()}
    in_head = [each for each in fused.values() if each.organ.in_head]
    if graph.plan.is_whole_library and in_head and all(map(_is_outside, in_head)):
        return Outcome((), atlases, "the scan is not a head and neck: it shows none of its organs")
    made = {n: against_twin(c, fused.get(c.organ.twin or "")) for n, c in fused.items()}
    organs = _wanted(graph.plan, made | {each.organ.name: each for each in outlined})
    return Outcome(organs, atlases, _unless_drawn(organs), graph.plan.derived)


def with_derived(
    outcome: Outcome, own: Sequence[Structure] | None, dictionary: Dictionary, scan: Stack
) -> Outcome:
    """The derived structures follow the organs. `own` are the case's ROIs, if they were read."""
    if not outcome.to_derive:
        return outcome
    # Most runs need no margin, and so need not load its kernels.
    from atlasseg.contouring.derived.deriving import derive, with_one_outline
    from atlasseg.contouring.derived.parts import Stock, as_parts

    ours = {each.organ.name: each for each in outcome.organs}
    stock = Stock(ours, None if own is None else as_parts(own), dictionary)
    organs = tuple(with_one_outline(outcome.organs, derive(outcome.to_derive, stock, scan)))
    return replace(outcome, organs=organs, error=_unless_drawn(organs), to_derive=())


def _unless_drawn(organs: Sequence[Contoured]) -> str:
    return "" if any(organ.mask for organ in organs) else "no organ could be contoured"


def _is_outside(contoured: Contoured) -> bool:
    return any(each.code == Code.OUTSIDE_SCAN for each in contoured.result.findings)


def _wanted(plan: OrganPlan, made: Mapping[str, Contoured]) -> tuple[Contoured, ...]:
    return tuple(
        judge_union(organ, [made[part] for part in organ.parts])
        if organ.parts
        else made[organ.name]
        for organ in plan.wanted
        if made.keys() >= set(organ.parts or [organ.name])
    )


def _atlas_results(graph: Graph, tried: Mapping[str, Match]) -> dict[str, AtlasResult]:
    registrar = graph.registered.registrar
    library, left_out = registrar.library, registrar.target.left_out
    matches = dict.fromkeys(library.atlases, Match(omission(AtlasCode.NOT_SELECTED)))
    unmatched = omission(AtlasCode.REGISTRATION_FAILED, cause=_UNMATCHED)
    matches |= dict.fromkeys(graph.registered.selection.unmatched, Match(unmatched))
    matches |= {**tried, **{name: Match(why) for name, why in left_out.items()}}
    wrong = [flaw for flaw in library.flaws(left_out) if flaw.left_out]
    by_code = {
        library.codes[name]: _atlas_result(entry, matches.get(name), wrong)
        for name, entry in library.entries.items()
    }
    # In the library's order, the codes would tell how their names sort.
    return dict(sorted(by_code.items()))


def _atlas_result(entry: AtlasEntry, match: Match | None, wrong: Sequence[Flaw]) -> AtlasResult:
    """With no path and no free text of the atlas's, either of which may name its patient."""
    match = match or Match(omission(AtlasCode.UNUSABLE, cause=entry.kind_of_fault))
    notices = [f"its {f.organ} is left out: {f.detail}" for f in wrong if f.atlas == entry.name]
    if entry.notices or any(naming.doubtful for naming in entry.namings):
        notices.append("`atlasseg audit` has remarks on it")
    return AtlasResult(
        used=not match.omitted,
        code=match.omitted.code.value if match.omitted else "",
        reason=match.omitted.reason if match.omitted else "",
        similarity=None if match.similarity is None else round(match.similarity, 3),
        structures={naming.name: naming.organ for naming in entry.namings if naming.organ},
        notices=tuple(notices),
    )
