import pytest

from w2vrnn.compute.threads import one_step_behind


def test_results_keep_their_order():
    items = ((n, n % 7 != 0) for n in range(100))
    assert list(one_step_behind(lambda n: n * n, items)) == [n * n for n in range(100)]


def test_a_result_does_not_wait_for_an_item_that_is_not_at_hand():
    def items():
        yield from [(1, True), (2, False)]
        pytest.fail("This would have waited for the pipe.")

    results = one_step_behind(str, items())
    assert [next(results), next(results)] == ["1", "2"]


def test_the_results_before_a_bad_item_come_before_its_error():
    results = one_step_behind(str, ((1 // n, True) for n in (1, 2, 0)))
    assert [next(results), next(results)] == ["1", "0"]
    with pytest.raises(ZeroDivisionError):
        next(results)
