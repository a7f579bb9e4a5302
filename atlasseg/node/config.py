"""A node's file."""

from collections.abc import Iterator
from itertools import permutations
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, StrictBool, model_validator

from atlasseg.formats.text.toml import read_table, validated
from atlasseg.node.rules import Method, Rule
from atlasseg.node.values import AeTitle, Bytes, Count, Host, Place, Port, Seconds
from atlasseg.runtime.paths import real_path
from atlasseg.runtime.settings import Settings


class Tls(Settings):
    """`trust` has the certificates that may sign the peer's. The other two are the node's own."""

    trust: Place
    certificate: Place | None = None
    key: Place | None = None

    @model_validator(mode="after")
    def _key_has_certificate(self) -> Self:
        if self.key and not self.certificate:
            raise ValueError("has a key but no certificate")
        return self


class ListeningTls(Tls):
    """Whoever listens must show a certificate."""

    certificate: Place


class Caller(Settings):
    """A scanner or an archive that may send to the node."""

    ae_title: AeTitle
    host: Host
    ends_by_abort: StrictBool = False


class Listen(Settings):
    """Where the node listens, and to whom."""

    ae_title: AeTitle
    port: Port
    host: Host = "127.0.0.1"
    callers: Annotated[tuple[Caller, ...], Field(min_length=1)]
    tls: ListeningTls | None = None


class Destination(Settings):
    """A system that gets every structure set and, with `images`, its CT before it."""

    ae_title: AeTitle
    host: Host
    port: Port
    images: StrictBool = False
    calling_ae_title: AeTitle | None = None
    tls: Tls | None = None

    def __str__(self) -> str:
        return f"{self.ae_title} at {self.host}:{self.port}"


class Limits(Settings):
    """What callers may use of the machine."""

    object_bytes: Bytes = Field(600e6, alias="object")
    series_bytes: Bytes = Field(2e9, alias="series")
    spool_bytes: Bytes = Field(50e9, alias="spool")
    free_bytes: Bytes = Field(500e6, alias="free")
    associations: Count = 10
    idle_s: Seconds = Field(60.0, alias="idle")


class Config(Method):
    """Its own method is for a series that no rule applies to."""

    atlases: Annotated[tuple[Place, ...], Field(min_length=1)]
    out: Place
    spool: Place = Field("spool", validate_default=True)
    watch: Place | None = None
    quiet_s: Seconds = Field(30.0, alias="quiet")
    patience_s: Seconds = Field(600.0, alias="patience")
    keep_s: Seconds = Field(7 * 86400.0, alias="keep")
    workers: Count | None = None
    listen: Listen | None = None
    send: tuple[Destination, ...] = ()
    rules: tuple[Rule, ...] = Field((), alias="rule")
    limits: Limits = Limits()

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if fault := next(self._faults(), None):
            raise ValueError(fault)
        return self

    def _faults(self) -> Iterator[str]:
        if not (self.listen or self.watch):
            yield "needs [listen] or watch, or no series could come"
        if len(set(map(str, self.send))) < len(self.send):
            yield "send has the same destination twice"
        callers = {each.ae_title for each in self.listen.callers} if self.listen else set()
        for number, rule in enumerate(self.rules, 1):
            if rule.caller and rule.caller not in callers:
                yield f"rule.{number}.caller: {rule.caller!r} is not among listen.callers"
            if not (rule.match or rule.caller) and number < len(self.rules):
                yield f"rule.{number} applies to every series, so it must be the last"
            if not self.method_of(rule).atlases:
                yield f"rule.{number}.atlases is empty"
        # Otherwise a result could be read as a new scan, or a new scan as an atlas.
        folders = [("out", self.out), ("spool", self.spool), ("watch", self.watch)]
        folders += [("atlases", path) for method in self.methods for path in method.atlases]
        for (key, inner), (other, outer) in permutations(folders, 2):
            if key != other and inner and outer and _lies_in(inner, outer):
                yield f"{key} ({inner}) lies in {other} ({outer}). Keep the folders apart"

    def method_of(self, rule: Rule | None) -> Method:
        """What a rule does not set is as at the top of the file."""
        own = {key: getattr(self, key) for key in Method.model_fields}
        return Method().model_copy(update=own | (rule.changes if rule else {}))

    @property
    def methods(self) -> tuple[Method, ...]:
        """Each that some series could get, once."""
        rules = (None, *(rule for rule in self.rules if not rule.skip))
        return tuple(dict.fromkeys(map(self.method_of, rules)))


def _lies_in(inner: Path, outer: Path) -> bool:
    return real_path(inner).is_relative_to(real_path(outer))


def read_config(path: Path) -> Config:
    """With paths relative to the file. Raises `InputError`, which names each wrong key."""
    return validated(read_table(path), Config, path, context=path.absolute().parent)
