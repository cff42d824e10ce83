#include "../../_cuda/common.cuh"

// As in __init__.py. The host takes each momentum from 1, in float64. Twin: _update_rows in
// cpu_kernels.py.
struct Rule {
    bool is_adam, is_nesterov, updates_first;
    REAL momentum, mean_share, square_momentum, square_share, epsilon, penalty;

    DEVICE void update(REAL rate, REAL count, REAL gradient, REAL penalised, REAL& weight,
                       REAL& mean, REAL& square) const {
        const REAL g = fma(weight, penalised * penalty, gradient) / count;
        if (is_adam) {
            mean = fma(mean, momentum, g * mean_share);
            square = fma(square, square_momentum, g * g * square_share);
            weight -= mean * rate / (sqrt(square) + epsilon);
        } else {
            mean = fma(mean, momentum, -rate * g);
            weight += is_nesterov ? fma(mean, momentum, -rate * g) : mean;
        }
    }
};
