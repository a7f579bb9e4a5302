"""The options that the workflows on a library share."""

from dataclasses import dataclass, field

from atlasseg.anatomy.organs import Organ
from atlasseg.contouring.recipe import Recipe
from atlasseg.formats.dicom.choice import Choices
from atlasseg.formats.text.recipes import read_recipe
from atlasseg.formats.text.site import Site
from atlasseg.runtime.cluster.tasks import Compute


@dataclass(frozen=True)
class Options:
    """With no `organs`, every known organ that the library has, and all that the site derives.

    With `merge`, `segment` also writes each case's own ROIs, which derived structures may use.
    """

    recipe: Recipe = field(default_factory=read_recipe)
    organs: tuple[str, ...] = ()
    site: Site = field(default_factory=Site)
    choices: Choices = field(default_factory=Choices)
    compute: Compute = field(default_factory=Compute)
    merge: bool = False

    def asked_organs(self) -> list[Organ]:
        """Raises `InputError` on a name that the site does not know."""
        return [self.site.require(name) for name in self.organs]
