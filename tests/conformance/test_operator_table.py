from tests.conformance import operator_table


def test_the_page_is_current():
    """Another version of ONNX Runtime has other ops, so then the page's own lists stand in."""
    installed, listed = operator_table.in_installed_runtime(), operator_table.in_listed_runtime()
    for runtime in [listed, installed] if installed[0] == listed[0] else [listed]:
        page = operator_table.page(*runtime)
        assert operator_table.PAGE.read_text() == page, operator_table.__doc__
