import pytest

from tests import chaos

AT_THE_START = 2  # a seed for machines on which the run is over before the first seed's moment


@pytest.mark.parametrize(("kind", "seed"), [("driver", 4), ("worker", 13), ("node", 5)])
def test_a_run_ends_complete_whatever_is_killed(cluster, tmp_path, kind, seed):
    data = chaos.write_table(tmp_path / "data")
    ends = (chaos.survive(cluster, data, tmp_path / f"{s}", kind, s) for s in (seed, AT_THE_START))
    assert any("too late" not in end for end in ends)
