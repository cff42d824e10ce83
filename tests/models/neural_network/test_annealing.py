import numpy as np
import pytest

import gpuml


def _line(n_rows=200):
    X = np.random.default_rng(0).normal(size=(n_rows, 2))
    return X, X @ [0.6, -0.4] + 0.2


def _annealer(**settings):
    plain = {"scale_inputs": False, "scale_targets": False, "alpha": 0, "random_state": 0}
    return gpuml.MLPRegressor((), solver="anneal", **plain | settings)


def test_annealing_finds_a_line_and_reports_its_loss(device):
    X, y = _line()
    model = _annealer(cooling_ratio=0.8, moves_per_step=12, device=device).fit(X, y)
    np.testing.assert_allclose(model.coefs_[0][:, 0], [0.6, -0.4], atol=0.06)
    assert model.loss_ == pytest.approx(np.mean((model.predict(X) - y) ** 2) / 2)
    assert np.all(np.diff(model.loss_curve_) <= 0)
    assert model.n_iter_ == 21  # 10 * 0.8**21 is the first temperature below 0.1


def test_annealing_never_spoils_a_trained_network():
    X, y = _line()
    model = _annealer(warm_start=True, initial_temperature=1e6, cooling_ratio=0.5)
    trained = model.set_params(solver="rprop").fit(X, y).score(X, y)
    assert model.set_params(solver="anneal").fit(X, y).score(X, y) >= trained > 0.99


@pytest.mark.parametrize(
    "settings", [{"cooling_ratio": 1}, {"final_temperature": 11}, {"moves_per_step": 0}]
)
def test_a_schedule_that_cannot_end_is_refused(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        _annealer(**settings).fit(*_line())
