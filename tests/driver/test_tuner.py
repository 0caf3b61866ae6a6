import signal

import pytest

from raytune_xgb.driver.tuner import deferred_signals


def test_ctrl_c_lets_tune_end_its_actors_and_a_second_does_not_wait():
    with deferred_signals() as stopped:
        signal.raise_signal(signal.SIGINT)
        assert stopped.is_set()
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
