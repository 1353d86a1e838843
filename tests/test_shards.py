import numpy as np
import pytest
from numpy.testing import assert_array_equal

from coweave_analysis.progress import Run
from coweave_analysis.shards import Batch, in_turn, load_values, portable, save_values, shardable


@shardable
def weighted_sum(shared, piece):
    return {"sum": shared["values"] @ piece["weights"], "name": piece["name"]}


def batch(**options):
    pieces = [{"weights": np.full(3, number), "name": f"piece {number}"} for number in range(4)]
    return Batch(weighted_sum, {"values": np.arange(6.0).reshape(2, 3)}, pieces, 0, **options)


def test_a_library_call_runs_the_pieces_in_turn_and_reports_by_their_cost():
    reported = []
    results = Run().spread(batch(costs=[1, 1, 2, 4]), reported.append)
    assert [result["sum"].tolist() for result in results] == [[0, 0], [3, 12], [6, 24], [9, 36]]
    assert reported == [0.125, 0.25, 0.5, 1]


def test_results_are_in_the_order_of_the_pieces_whatever_order_they_come_in():
    reported = []
    results = Run(executor=lambda pieces: reversed(list(in_turn(pieces)))).spread(batch(), reported.append)
    assert [result["name"] for result in results] == [f"piece {number}" for number in range(4)]
    assert reported == [0.25, 0.5, 0.75, 1]


def test_an_empty_batch_has_no_results():
    assert Run().spread(Batch(weighted_sum, {}, [], 0)) == []


def test_a_piece_is_the_same_at_home_and_after_a_journey(tmp_path):
    grid = np.random.default_rng(0).normal(size=(4, 6))
    arrays = {"turned": grid.T, "strided": grid[:, ::2], "a.b": grid > 0, "none": np.empty((0, 3), "f4")}
    others = {"third": np.float64(1 / 3), "seed": 2**63 - 1, "pair": (1, "é"), "json": None, "far": np.inf}
    save_values([arrays | others, {}], tmp_path / "pieces.npz")
    home, (away, empty) = portable(arrays | others), load_values(tmp_path / "pieces.npz")
    assert empty == {} and home.keys() == away.keys()
    for name, array in arrays.items():
        assert_array_equal(away[name], array, strict=True)
        assert away[name].flags.c_contiguous and home[name].flags.c_contiguous
    assert all(repr(home[name]) == repr(away[name]) for name in others)


@pytest.mark.parametrize("value", [np.array([{}, None]), range(3), [np.zeros(2)]])
def test_what_would_need_a_pickle_is_refused_in_a_library_call_too(value):
    with pytest.raises(TypeError):
        Run().spread(Batch(weighted_sum, {"values": value}, [{}], 0))


def test_a_stored_pickle_is_not_loaded(tmp_path):
    np.savez(tmp_path / "pieces.npz", **{"json": np.frombuffer(b"[{}]", np.uint8), "0.x": np.array([{}])})
    with pytest.raises(ValueError, match="allow_pickle"):
        load_values(tmp_path / "pieces.npz")
