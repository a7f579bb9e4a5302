"""A node's file, and what is refused before the node starts."""

import re
import tomllib
from pathlib import Path

import pytest
from nodes import free_port, write_config
from support import run

from atlasseg.node import config as tables
from atlasseg.node.config import read_config
from atlasseg.node.rules import Rule
from atlasseg.runtime.errors import InputError

MANUAL = (Path(__file__).parents[2] / "docs" / "node.md").read_text("utf-8")
LEAST, *ADDITIONS = re.findall(r"```toml\n(.*?)```", MANUAL, re.S)


def test_the_least_file_is_safe_and_its_paths_are_beside_it(tmp_path):
    (tmp_path / "node.toml").write_text(LEAST, encoding="utf-8-sig", newline="\r\n")
    config = read_config(tmp_path / "node.toml")
    places = [*config.atlases, config.out, config.spool]
    assert places == [tmp_path / name for name in ("library", "results", "spool")]
    assert (config.listen.host, config.quiet_s, config.send[0].images) == ("127.0.0.1", 30, False)


@pytest.mark.parametrize("addition", ADDITIONS)
def test_the_manuals_other_examples_can_be_added_to_it(tmp_path, addition):
    (tmp_path / "node.toml").write_text(LEAST + addition, encoding="utf-8")
    config = read_config(tmp_path / "node.toml")
    assert config.rules or config.listen.tls, tomllib.loads(addition)


def test_the_manual_has_every_key():
    kinds = tables.Config, tables.Listen, tables.Caller, tables.Destination, tables.Limits
    fields = [each for kind in (*kinds, tables.Tls, Rule) for each in kind.model_fields.items()]
    shown = set(re.findall(r"\w+", " ".join(re.findall(r"`[^`\n]+`", MANUAL))))
    assert {field.alias or name for name, field in fields} - shown == set()


FAULTS = [
    ('quiet = "30 s"', 'quite = "30 s"', "unknown key quite"),
    ('quiet = "30 s"', "quiet = 30", "quiet: must be a time"),
    ('quiet = "30 s"', 'quiet = "0 s"', "quiet: must be a time"),
    ('quiet = "30 s"', 'keep = "1 m"', "keep: must be a time"),
    ('quiet = "30 s"', 'watch = "."', "lies in watch"),
    ('quiet = "30 s"', 'watch = "results/in"', "lies in out"),
    ('quiet = "30 s"', 'spool = "library/spool"', "lies in atlases"),
    ('quiet = "30 s"', 'limits.spool = "9"', "limits.spool: must be a size"),
    ('quiet = "30 s"', "rule = [{ match.Description = 'a' }]", "'Description' is not"),
    ('quiet = "30 s"', "rule = [{ match.KVP = [] }]", "rule.1.match.KVP"),
    ('quiet = "30 s"', "rule = [{ match.KVP.most = 3 }]", "unknown key rule.1.match.KVP.most"),
    ('quiet = "30 s"', "rule = [{ skip = 'a' }, { skip = 'b' }]", "must be the last"),
    ('quiet = "30 s"', "rule = [{ skip = 'a', recipe = 'fast' }]", "cannot have recipe"),
    ('quiet = "30 s"', "rule = [{ caller = 'CT9' }]", "rule.1.caller"),
    ('"results"', r'"C:\temp"', "out: must be a path"),
    ('["library"]', '"library"', "atlases"),
    ("11112", "70000", "listen.port"),
    ("11113", "true", "send.1.port"),
    ('"PLANNING"', '"A_TITLE_THAT_IS_TOO_LONG"', "send.1.ae_title"),
    (', host = "127.0.0.1" }', " }", "listen.callers.1.host is missing"),
    ('"127.0.0.1" }', '"10.0.0.*" }', "listen.callers.1.host"),
    ('"127.0.0.1" }', '"10.0.0" }', "listen.callers.1.host"),
    ("port = 11112", 'host = ""\nport = 11112', "listen.host"),
]


@pytest.mark.parametrize(("old", "new", "message"), FAULTS)
def test_a_wrong_key_or_value_is_named(tmp_path, old, new, message):
    (tmp_path / "node.toml").write_text(LEAST.replace(old, new), encoding="utf-8")
    with pytest.raises(InputError, match=re.escape(message)):
        read_config(tmp_path / "node.toml")


@pytest.mark.parametrize(
    ("top", "message"),
    [
        ("colour = 1", "unknown key colour"),
        ("organs = ['Parotd_L']", "Parotd_L"),
        ("recipe = 'quick'", "quick"),
        ("site = 'site.toml'", "site.toml"),
        ("watch = 'incoming'", "incoming"),
        ("rule = [{ atlases = ['other'] }]", "other"),
    ],
)
def test_the_command_ends_with_status_2_and_leaves_nothing(tmp_path, top, message):
    (tmp_path / "library").mkdir()
    done = run("serve", "--config", write_config(tmp_path, free_port(), top=top), expect=2)
    assert message in done.stderr
    assert {path.name for path in tmp_path.iterdir()} == {"library", "node.toml"}
