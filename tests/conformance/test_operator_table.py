from tests.conformance import operator_table


def test_the_page_is_current():
    assert operator_table.PAGE.read_text() == operator_table.page(), operator_table.__doc__
