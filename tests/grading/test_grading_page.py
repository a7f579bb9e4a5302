"""The grading page in a real browser: no grade or time is lost or changed quietly."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select
from support import phantom, rows_of, wait_until

from atlasseg.formats.cases import write_nifti_case
from atlasseg.grading.prepare import prepare_study
from atlasseg.grading.sheets import read_sheets
from atlasseg.grading.study import Key

# Time passes only when a test says so.
STILL_CLOCK = "window.fakeMs = {}; Date.now = () => fakeMs;"
NO_STORAGE = "Object.defineProperty(window, 'localStorage', {get() { throw new Error('denied') }})"
WATCHED_STORAGE = """
const [storage, listen] = [localStorage, addEventListener];
const use = () => (window.usedWhen ??= []).push(document.readyState);
Object.defineProperty(window, "localStorage", {get: () => use() && storage});
window.addEventListener = (type, ...rest) => type === "storage" ? use() : listen(type, ...rest);
"""
FULL_STORAGE = "Storage.prototype.setItem = () => { throw new Error('full') }"


@dataclass
class Page:
    """Drives the page as a grader does."""

    browser: webdriver.Chrome
    path: Path
    key: Key
    sheets: Path
    now_ms: int = 1_700_000_000_000

    def open(self, grader="Ann"):
        """With no grader, the page is left to tell who it is."""
        self.browser.get(self.path.as_uri())
        self.browser.execute_script(STILL_CLOCK.format(self.now_ms))
        self.browser.execute_async_script("setTimeout(arguments[0], RECALL_MS)")
        if grader:
            self.find("#grader").send_keys(Keys.CONTROL, "a", Keys.NULL, grader)

    def new_tab(self, script="", grader="Ann"):
        self.browser.switch_to.new_window("tab")
        self.browser.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", {"source": script})
        self.open(grader)
        return self.browser.current_window_handle

    @property
    def grader(self):
        return self.find("#grader").get_attribute("value")

    def switch(self, tab):
        self.browser.switch_to.window(tab)
        self.wait(0)

    def close_and_open(self):
        self.browser.close()
        self.browser.switch_to.window(self.browser.window_handles[0])
        self.new_tab()

    def find(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def click(self, *names):
        for name in names:
            self.find(f"#{name}").click()

    def choose(self, index):
        Select(self.find("#sets")).select_by_index(index)

    def wait(self, seconds):
        self.now_ms += 1000 * seconds
        self.browser.execute_script(f"fakeMs = {self.now_ms}")

    def grade(self, row, letter):
        self.find(
            f"#organs tr:nth-child({row}) button:nth-child({'ABC'.index(letter) + 1})"
        ).click()

    def type(self, text):
        """Over the first organ's editing time, leaving the cursor there."""
        self.find("#organs input").send_keys(Keys.CONTROL, "a", Keys.NULL, Keys.DELETE, text)

    def save(self):
        before = set(self.browser.downloads.glob("*.csv"))
        self.click("save")
        [sheet] = wait_until(lambda: set(self.browser.downloads.glob("*.csv")) - before, 20)
        folder = self.sheets / str(len(list(self.sheets.iterdir())))
        folder.mkdir()
        return Path(shutil.move(sheet, folder))

    def saved(self, column):
        return [row[column] for row in rows_of(self.save())]

    def warns_on_closing(self):
        leaving = "return !dispatchEvent(new Event('beforeunload', {cancelable: true}))"
        return self.browser.execute_script(leaving)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Two structure sets of two organs each."""
    folder = tmp_path_factory.mktemp("page")
    for seed in 1, 2:
        write_nifti_case(folder / "cases" / str(seed), phantom(seed).ct, phantom(seed).masks)
    key = prepare_study([folder / "cases"], [], folder / "out", ["Brainstem", "Parotid_L"])
    return (folder / "out" / "graders" / "grading.html").read_text(encoding="utf-8"), key


@pytest.fixture
def page(browser, study, tmp_path):
    """With an id of its own, so that it sees nothing that another test stored."""
    html, key = study
    (tmp_path / "sheets").mkdir()
    page = Page(browser, tmp_path / "grading.html", key, tmp_path / "sheets")
    page.path.write_text(html.replace('"id": "', f'"id": "{uuid4().hex}'), encoding="utf-8")
    home = browser.current_window_handle
    page.new_tab()
    yield page
    errors = browser.get_log("browser")
    for tab in set(browser.window_handles) - {home}:
        browser.switch_to.window(tab)
        browser.close()
    browser.switch_to.window(home)
    assert errors == []


def test_two_tabs_keep_each_others_grades_and_count_shared_time_once(page):
    first, second = page.browser.current_window_handle, page.new_tab()
    page.click("clock")
    page.switch(first)
    page.click("clock")
    page.wait(20)
    page.grade(1, "A")
    page.type("45\t")
    page.switch(second)
    page.wait(7)
    page.grade(2, "C")
    page.close_and_open()
    rows = [(row["grade"], row["grading_s"], row["editing_s"]) for row in rows_of(page.save())]
    assert rows[:2] == [("A", "20", "45"), ("C", "7", "")]


@pytest.mark.parametrize(
    "interrupt",
    [
        pytest.param(lambda page: page.click("clock"), id="pause"),
        pytest.param(lambda page: page.click("next"), id="next"),
        pytest.param(lambda page: page.choose(1), id="another set"),
        pytest.param(lambda page: page.find("#grader").send_keys("e\b"), id="another name"),
        pytest.param(Page.open, id="reload"),
        pytest.param(Page.close_and_open, id="close"),
    ],
)
def test_the_time_so_far_outlasts_a_break(page, interrupt):
    page.click("clock")
    page.wait(30)
    interrupt(page)
    page.wait(600)
    page.choose(0)
    page.click("clock")
    page.wait(5)
    page.grade(1, "B")
    assert page.saved("grading_s") == ["35", "", "", ""]


def test_time_on_a_forgotten_clock_can_be_discarded(page):
    page.click("clock")
    page.wait(9000)
    page.click("clock", "reset", "clock")
    page.wait(5)
    page.grade(1, "B")
    assert page.saved("grading_s")[0] == "5"


def test_a_running_clock_is_stored_in_case_the_browser_crashes(page):
    page.click("clock")
    page.wait(30)
    page.new_tab()
    wait_until(lambda: "30 s so far" in page.find("body").text, 20)
    page.click("clock")
    page.grade(1, "B")
    assert page.saved("grading_s")[0] == "30"


def test_the_last_typed_time_outlasts_closing(page):
    page.type("45")
    page.close_and_open()
    assert page.saved("editing_s")[0] == "45"


def test_a_typed_time_is_shown_and_saved_as_it_was_meant(page):
    for text, seconds in ("1:30", "90"), ("12,5", "12.5"), ("1:02:03", "3723"), ("1.5 min", "90"):
        page.type(f"{text}\t")
        assert page.saved("editing_s")[0] == seconds
        assert f"= {seconds} s" in page.find("#organs tr").text


def test_a_doubtful_time_is_refused_and_never_saved_as_a_number(page):
    page.click("clock")
    page.grade(1, "B")
    for text in "1.250", "1:75", "1:5", "1 30", "-4", "1e3", "1,2,3", "1,250":
        page.type(text)
        assert "Refused" in page.find("#organs tr").text, text
    page.open()
    page.click("next")
    assert "1,250" in page.find("#refused").text
    [mark, *_] = read_sheets([page.save()], page.key)
    assert (mark.grade, mark.editing_s) == ("B", None)
    assert "could not read '1,250'" in mark.notices[0]


def test_corrections_count_whatever_the_order_of_the_sheets(page):
    page.click("clock")
    page.grade(1, "A")
    page.type("45\t")
    first = page.save()
    page.wait(1)
    page.grade(1, "C")
    second = page.save()
    assert read_sheets([second, first], page.key)[0].grade == "C"
    page.type("50\t")
    third = page.save()
    for sheets in [first, second, third], [third, first, second]:
        [mark, *_] = read_sheets(sheets, page.key)
        assert (mark.grade, mark.editing_s) == ("C", 50)
        assert "from A to C" in mark.notices[0]
        assert "from 45 to 50" in mark.notices[-1]
    page.type("\t")
    assert read_sheets([page.save(), third], page.key)[0].editing_s is None


def test_a_correction_counts_after_the_computers_clock_was_set_back(page):
    page.click("clock")
    page.grade(1, "A")
    first = page.save()
    page.wait(-3600)
    page.open()
    page.click("clock")
    page.wait(5)
    page.grade(1, "B")
    [mark, *_] = read_sheets([first, page.save()], page.key)
    assert (mark.grade, mark.grading_s) == ("B", 5)


@pytest.mark.parametrize("script", [NO_STORAGE, FULL_STORAGE], ids=["blocked", "full"])
def test_without_storage_the_page_works_and_says_so(page, script):
    page.new_tab(script)
    page.click("clock")
    page.grade(1, "B")
    page.type("45")
    page.find("#grader").send_keys("e\b")
    assert "cannot store your work" in page.find("body").text
    assert page.warns_on_closing()
    [mark, *_] = read_sheets([page.save()], page.key)
    assert (mark.grade, mark.editing_s) == ("B", 45)
    assert not page.warns_on_closing()


def test_the_page_leaves_the_storage_alone_while_it_loads(page):
    """Chromium may otherwise give a file: page a storage that keeps nothing."""
    page.new_tab(WATCHED_STORAGE)
    assert page.browser.execute_script("return [...new Set(usedWhen)]") == ["complete"]


def test_the_name_is_remembered_and_two_graders_stay_apart(page):
    anns_tab = page.browser.current_window_handle
    page.click("clock")
    page.grade(1, "A")
    page.new_tab(grader=None)
    assert (page.grader, page.find("#clock").text) == ("Ann", "Start as Ann")
    assert "You are grading as Ann" in page.find("body").text
    ActionChains(page.browser).send_keys("Bob Ø").perform()
    page.click("clock")
    page.grade(2, "C")
    page.new_tab(grader=None)
    assert (page.grader, page.saved("grade")) == ("Bob Ø", ["", "C", "", ""])
    page.switch(anns_tab)
    page.open(None)
    assert (page.grader, page.saved("grade")) == ("Ann", ["A", "", "", ""])


def test_an_earlier_page_with_two_graders_work_names_neither(page):
    page.click("clock")
    page.open("Bob")
    page.click("clock", "clock")
    page.browser.execute_script("localStorage.removeItem(logs.nameAt)")
    page.new_tab(grader=None)
    known = page.browser.find_elements(By.CSS_SELECTOR, "#graders option")
    assert (page.grader, [each.get_attribute("value") for each in known]) == ("", ["ann", "bob"])


def test_each_grader_has_a_file_name_of_their_own(page):
    names = set()
    for grader in "王伟", "李娜", "A/B", "A B":
        page.open(grader)
        names.add(page.save().name)
    assert len(names) == 4


def test_work_stored_in_the_first_format_is_whole(page):
    study = json.loads(page.find("#study").get_attribute("textContent"))
    code, organs = study["sets"][0]["code"], study["sets"][0]["organs"]
    mark = {"grade": "B", "grading_s": 8.5, "ms": page.now_ms, "editing_s": "45", "scratch_s": ""}
    stored = json.dumps({f"{code} {organs[0]}": mark, f"{code} {organs[1]}": {}})
    page.browser.execute_script(
        "localStorage.clear(); sessionStorage.clear(); localStorage.setItem(...arguments)",
        f"atlasseg {study['id']} ann",
        stored,
    )
    page.open(None)
    assert page.grader == "ann"
    page.click("clock")
    page.grade(2, "A")
    found = [(m.grade, m.grading_s, m.editing_s) for m in read_sheets([page.save()], page.key)]
    assert found[:2] == [("B", 8.5, 45), ("A", 0, None)]
