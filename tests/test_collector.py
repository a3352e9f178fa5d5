import gc

import pytest

import grappler
from grappler.api.collector import full_collections_postponed


def test_thresholds_come_back_after_a_failure():
    before = gc.get_threshold()
    with pytest.raises(grappler.GrapplerError):
        grappler.optimize(b"no model")
    assert gc.get_threshold() == before


def test_thresholds_come_back_when_two_runs_overlap():
    before, first, second = gc.get_threshold(), full_collections_postponed(), full_collections_postponed()
    first.__enter__()
    second.__enter__()
    assert gc.get_threshold() != before
    first.__exit__(None, None, None)
    second.__exit__(None, None, None)
    assert gc.get_threshold() == before
