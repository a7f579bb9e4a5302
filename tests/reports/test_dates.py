"""What every page gets from the template that they all extend."""

import re
from datetime import UTC, datetime

from atlasseg.reports.case_report import batch_index
from atlasseg.reports.pages import undated


def test_a_page_says_when_it_was_written_and_in_which_zone():
    before = datetime.now(UTC).replace(microsecond=0)
    [(exact, shown)] = re.findall(r'Written <time datetime="(.*?)">(.*?)</time>', batch_index([]))
    moment = datetime.fromisoformat(exact)
    assert before <= moment <= datetime.now(UTC)
    assert datetime.strptime(shown, "%Y-%m-%d %H:%M UTC%z") == moment.replace(second=0)


def test_pages_that_differ_only_in_their_date_compare_equal():
    page = batch_index([]).encode()
    assert undated(page) == undated(page.replace(b'datetime="2', b'datetime="1'))
    assert undated(page) != undated(page.replace(b"0 cases", b"1 cases"))
