from gpuml.kernels.dense.lbfgs_history.products import ProductHistory

history_for = ProductHistory
