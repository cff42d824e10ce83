"""The parts of the five SVMs' docstrings that they share."""

GLOSSARY = {
    "C": """
        C : float, default=1.0
            The cost of an error, times the row's weight.""",
    "nu": """
        nu : float, default=0.5
            In (0, 1]. At most this share of the rows are margin errors, and at least this share
            are support vectors.""",
    "kernel": """
        kernel : str or callable, default="rbf"
            "linear", "poly", "rbf", "sigmoid", "chi2", "intersection" or "precomputed". "chi2" and
            "intersection" are for histograms, and refuse negative values. With "precomputed", X
            holds kernel values, with a column for each training row. A function is given two NumPy
            arrays of rows, and returns the matrix of their kernel values; such a model can be
            pickled, but not written to a model file.
        degree : int, default=3
            The power in the "poly" kernel, ``(gamma * x.z + coef0) ** degree``.
        gamma : float, "scale" or "auto", default="scale"
            The factor in the "poly", "rbf", "sigmoid" and "chi2" kernels. "auto" is 1 / n_features.
            "scale" divides that by the variance of X, without the rows of zero weight and, but for
            "poly", with fill values clipped.
        coef0 : float, default=0.0
            The constant in the "poly" and "sigmoid" kernels.""",
    "solver": """
        shrinking : bool, default=True
            Accepted as in scikit-learn, and without effect.
        tol : float, default=1e-3
            How far the optimality (KKT) conditions may be missed.
        cache_size : float or None, default=None
            MiB for kernel values, on the device. None is scikit-learn's 200 on the CPU. On a GPU it
            is half of the memory budget, which unless set makes a quarter of the free memory.
        verbose : bool, default=False
            Whether to show a progress bar.
        max_iter : int, default=-1
            The most SMO steps for each problem. -1 allows 10 million, or 100 a row if that is more.
            Running out gives a `ConvergenceWarning` and a `fit_status_` of 1.""",
    "classifier": """
        probability : bool, default=False
            Whether to learn `predict_proba`, by five further fits on folds of the rows.
        class_weight : dict, "balanced" or None, default=None
            A factor on `sample_weight` for each class. "balanced" gives all classes one total
            weight. A class with no weight is left out.
        decision_function_shape : {"ovr", "ovo"}, default="ovr"
            Whether `decision_function` has a column for each class, or for each pair.
        break_ties : bool, default=False
            Whether `predict` settles tied votes by the margins, and not by the classes' order.
        random_state : int, RandomState, Generator or None, default=None
            Seeds the folds of `probability`.""",
    "class_weight_": """
        class_weight_ : ndarray of shape (n_classes,)
            The factor on each class's weights.
        probA_, probB_ : ndarray of shape (n_functions,) or (0,)
            With `probability`, Platt's sigmoid for each pair, with scikit-learn's signs.""",
    "fitted": """
        support_ : ndarray of shape (n_vectors,)
            The indices of the support vectors among the training rows.
        support_vectors_ : ndarray of shape (n_vectors, n_features)
            Those rows. It is empty for a precomputed kernel.
        n_support_ : ndarray of shape (n_classes,) or (1,)
            How many there are of each class, or in all.
        dual_coef_ : ndarray of shape (n_classes - 1, n_vectors) or (1, n_vectors)
            Their coefficients, in scikit-learn's layout and with its signs.
        intercept_ : ndarray of shape (n_functions,)
            The constant of each decision function. A classifier has one for each pair of classes.
        coef_ : ndarray of shape (n_functions, n_features)
            The weights of a linear kernel, computed from the support vectors and read-only.
        kernel_ : tuple
            The kernel's name, gamma, coef0 and degree, as they were fitted.
        kernel_function_ : callable
            Present only if the kernel is a function.
        n_iter_ : int or ndarray of shape (n_functions,)
            The solver's steps, in a classifier for each pair.
        fit_status_ : int
            0 if the solver converged, and otherwise 1.
        shape_fit_ : tuple
            The shape of the training table.""",
}
