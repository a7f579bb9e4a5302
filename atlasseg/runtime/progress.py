"""How a workflow tells its caller what is going on."""


class Progress:
    """Says nothing. A caller who wants to know overrides these."""

    def start(self, stage: str, total: int) -> None:
        """A stage of `total` steps begins."""

    def advance(self, stage: str, steps: int = 1) -> None:
        """Some steps of a stage are done."""

    def notice(self, text: str) -> None:
        """Something that the user should know."""


SILENT = Progress()
