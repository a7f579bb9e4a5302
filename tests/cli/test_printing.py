"""A run ends with one table, and with what needs attention."""

from atlasseg.cli.printing import print_results
from atlasseg.contouring.results import CaseResult, OrganResult


def case(name, status="ok", notices=()):
    statuses = {"Brainstem": "ok", "Parotid_L": status}
    organs = {o: OrganResult(roi_name=o, status=each) for o, each in statuses.items()}
    return CaseResult(command="segment", case=name, source=name, organs=organs, notices=notices)


def test_a_batch_has_one_table_and_a_bounded_list_of_notes(capsys):
    results = [case(f"case_{n}", notices=("it is tilted", f"gap {n}")) for n in range(30)]
    broken = CaseResult(command="segment", case="broken", source="broken", error="it has no CT")
    print_results([*results, case("doubtful", "review"), broken])
    lines = capsys.readouterr().out.splitlines()
    assert sum("Status" in line for line in lines) == 1
    assert [line.split()[0] for line in lines if "Parotid_L" in line] == ["doubtful"]
    assert "broken: FAILED: it has no CT" in lines
    assert sum(line.startswith("Note on") for line in lines) == 8
    assert lines[-1] == "Further notes (23) are in the cases' reports"


def test_a_lone_case_shows_its_organs_and_every_note(capsys):
    print_results([case("one", "review", notices=[f"gap {n}" for n in range(12)])])
    shown = capsys.readouterr().out
    assert ["Parotid_L", "review"] in [line.split()[:2] for line in shown.splitlines()]
    assert shown.count("Note: gap") == 12
