"""The parts of the drop-in's docstrings that several methods share, and what each setting means."""

_BUFFER = """ : ndarray, default=None
            If it has the result's shape and dtype, it is filled in and returned."""

GLOSSARY = {
    "samples": """
        samples : array-like of shape (n_samples, n_features) or cv2.UMat
            One sample in each row. A 1-D array is one sample, unless there is one variable.""",
    "training_samples": """
        samples : array-like or cv2.UMat
            The samples, which are converted to float32. ``FLT_MAX`` or NaN is a missing value,
            which only trees take.
        layout : {ROW_SAMPLE, COL_SAMPLE}
            Whether a sample is a row or a column.
        responses : array-like or cv2.UMat
            One or more for each sample. Trees take whole-number types as classes, and floats as
            values to regress on.""",
    "em_samples": """
        samples : array-like of shape (n_samples, n_features)
            The samples. float64 is computed in float64, and any other type in float32.""",
    "em_buffers": f"""
        logLikelihoods, labels, probs{_BUFFER}""",
    "em_results": """
        retval : bool
            True.
        logLikelihoods : float64 ndarray of shape (n_samples, 1)
            The logarithm of the mixture's density at each sample.
        labels : int32 ndarray of shape (n_samples, 1)
            Each sample's likeliest cluster.
        probs : float64 ndarray of shape (n_samples, n_clusters)
            The posterior probabilities.""",
    "grid": """
        minVal : float, default=0.0
            The first value.
        maxVal : float, default=0.0
            The values stay below this one.
        logstep : float, default=1.0
            The factor from each value to the next. With 1, the model's present value is kept.""",
    "shuffle": """
        shuffle : bool, default=True
            Whether to draw the training samples at random. Otherwise they are the first.""",
    "vi": """
        vi : int
            The variable's index.""",
    **{
        names.partition(",")[0]: f"\n        {names}{_BUFFER}"
        for names in ("results", "resp", "probs", "alpha, svidx", "outputs, outputProbs")
    },
    "neighbor_buffers": f"""
        results, neighborResponses, dist{_BUFFER}""",
}

_TERM = "(type, count, epsilon)"
# By name, or by class and name where the meaning differs.
SETTINGS = {
    "DefaultK": "The neighbours that `predict` consults.",
    "IsClassifier": "Whether the neighbours vote. Otherwise their responses are averaged.",
    "Emax": "Has no effect, since the search is exact.",
    "AlgorithmType": "KNEAREST_BRUTE_FORCE or KNEAREST_KDTREE. They give the same answers.",
    "Type": "SVM_C_SVC, SVM_NU_SVC, SVM_ONE_CLASS, SVM_EPS_SVR or SVM_NU_SVR.",
    "KernelType": "SVM_LINEAR, SVM_POLY, SVM_RBF, SVM_SIGMOID, SVM_CHI2 or SVM_INTER.",
    "C": "The cost of an error, for C_SVC, EPS_SVR and NU_SVR.",
    "Gamma": "The scale of the POLY, RBF, SIGMOID and CHI2 kernels.",
    "P": "The half width of EPS_SVR's tube, within which an error is free.",
    "Nu": "The least share of support vectors, for NU_SVC, ONE_CLASS and NU_SVR.",
    "Coef0": "The constant of the POLY and SIGMOID kernels.",
    "Degree": "The whole degree of the POLY kernel.",
    "ClassWeights": "For C_SVC, a factor on C for each class, in the order of the sorted labels.",
    "SVM.TermCriteria": f"{_TERM}. Epsilon is the KKT tolerance. The count cuts no fit short.",
    "MaxDepth": "The most splits from the root to a leaf. The setter caps it at 25.",
    "MinSampleCount": "A node with this many samples or fewer is a leaf.",
    "RegressionAccuracy": "A regression node with a smaller standard deviation is a leaf.",
    "MaxCategories": "With over two classes, more categories are first clustered into this many.",
    "CVFolds": "The folds that choose how far a single tree is pruned, or 0 for no pruning.",
    "Use1SERule": "Whether to prune to the smallest tree within a standard error of the best.",
    "TruncatePrunedTree": "Has no effect: pruned branches are always removed.",
    "UseSurrogates": "Whether surrogate splits place missing values. Such a model cannot be saved.",
    "Priors": "A weight for each class, in the order of the sorted labels.",
    "ActiveVarCount": "The variables drawn at each node. 0 is the square root of their number.",
    "CalculateVarImportance": "Whether training computes what `getVarImportance` returns.",
    "RTrees.TermCriteria": f"{_TERM}: the most trees, and an out-of-bag error that is low enough.",
    "BoostType": "BOOST_DISCRETE, BOOST_REAL, BOOST_LOGIT or BOOST_GENTLE.",
    "WeakCount": "The rounds of boosting.",
    "WeightTrimRate": "The share of the sample weight that grows each tree. 0 turns trimming off.",
    "ClustersNumber": "The number of Gaussians.",
    "CovarianceMatrixType": "EM_COV_MAT_SPHERICAL, EM_COV_MAT_DIAGONAL or EM_COV_MAT_GENERIC.",
    "EM.TermCriteria": f"{_TERM}: the most E-steps, and the least relative gain in log-likelihood.",
    "ANN_MLP.TrainMethod": "ANN_MLP_BACKPROP, ANN_MLP_RPROP or ANN_MLP_ANNEAL.",
    "ANN_MLP.TermCriteria": f"{_TERM}: the most epochs, and the least change in squared error.",
    "BackpropWeightScale": "The learning rate of BACKPROP.",
    "BackpropMomentumScale": "The momentum of BACKPROP.",
    "RpropDW0": "RPROP's first step.",
    "RpropDWPlus": "The factor on an RPROP step while its gradient keeps its sign.",
    "RpropDWMinus": "The factor on an RPROP step when its gradient changes sign.",
    "RpropDWMin": "RPROP's shortest step.",
    "RpropDWMax": "RPROP's longest step.",
    "AnnealInitialT": "The temperature at which simulated annealing starts.",
    "AnnealFinalT": "The temperature at which simulated annealing ends.",
    "AnnealCoolingRatio": "The factor from each temperature to the next.",
    "AnnealItePerStep": "The moves tried at each temperature.",
    "LearningRate": "The step of gradient descent. One that could diverge is shortened.",
    "Iterations": "The steps of BATCH training.",
    "Regularization": "LOGISTIC_REGRESSION_REG_L2, or the same with REG_L1 or REG_DISABLE.",
    "TrainMethod": "LOGISTIC_REGRESSION_BATCH or LOGISTIC_REGRESSION_MINI_BATCH.",
    "MiniBatchSize": "The samples in a step of MINI_BATCH training.",
    "LogisticRegression.TermCriteria": f"{_TERM}. The count is the steps of MINI_BATCH training.",
    "SvmsgdType": "SVMSGD_SGD keeps the last weights, and SVMSGD_ASGD their mean over all steps.",
    "MarginType": "SVMSGD_SOFT_MARGIN, or SVMSGD_HARD_MARGIN to put the boundary midway.",
    "MarginRegularization": "The L2 penalty.",
    "InitialStepSize": "The first learning rate.",
    "StepDecreasingPower": "The power by which the learning rate decays.",
    "SVMSGD.TermCriteria": f"{_TERM}: the most steps, and the mean step that ends training.",
}
