"""The parts of the two perceptrons' docstrings that they share."""

GLOSSARY = {
    "layers": """
        hidden_layer_sizes : int or sequence of int, default=(100,)
            The units in each hidden layer. There may be none.
        activation : str, default="relu"
            Of the hidden layers: "relu", "identity", "tanh", "logistic", "leaky_relu" (a z below
            zero), "symmetric_sigmoid" (b tanh(a z / 2)) or "gaussian" (b exp(-a^2 z^2)).""",
    "network": """
        activation_alpha : float or None, default=None
            The a of `activation`. None is 0.01 for "leaky_relu", 2/3 for "symmetric_sigmoid", and 1
            for "gaussian".
        activation_beta : float or None, default=None
            The b of `activation`. None is 1.7159 for "symmetric_sigmoid", and 1 for "gaussian".
        init : {"auto", "glorot", "nguyen_widrow"}, default="auto"
            How the initial weights are drawn. "auto" is Nguyen-Widrow for the three sigmoids, and
            Glorot's for the others.
        scale_inputs : bool, default=True
            Whether to standardise the columns, after clipping fill values such as 99999999.""",
    "training": """
        solver : {"adam", "sgd", "lbfgs", "backprop", "rprop", "anneal"}, default="adam"
            "adam" and "sgd" take minibatches. "backprop" is OpenCV's online backpropagation: SGD
            with momentum on single rows, in which each layer is updated before the error passes
            through it. "lbfgs" and "rprop" take all rows at once; "lbfgs" suits small tables, and
            has no `partial_fit`. "anneal" is simulated annealing, for small networks.
        alpha : float, default=1e-4
            The L2 penalty on the weights that are not biases.
        batch_size : int or "auto", default="auto"
            The rows in a minibatch. "auto" is 200.
        learning_rate : {"constant", "invscaling", "adaptive"}, default="constant"
            The schedule of "sgd". "invscaling" divides the rate by the rows seen to the power
            `power_t`. "adaptive" divides it by 5 whenever training would otherwise stop.
        learning_rate_init : float, default=1e-3
            The first learning rate of "adam", "sgd" and "backprop".
        power_t : float, default=0.5
            The exponent of "invscaling".
        max_iter : int, default=200
            The most epochs. Running out gives a `ConvergenceWarning`.
        shuffle : bool, default=True
            Whether each epoch takes the rows in a new order.
        random_state : int, RandomState, Generator or None, default=None
            Seeds the initial weights, the order of the rows and the validation set, alike on both
            devices. None draws a seed from NumPy's global generator.
        tol : float, default=1e-4
            The least gain in the loss, or in the validation score, that counts as progress. For
            "lbfgs", the largest entry of a gradient that counts as zero.
        verbose : bool, default=False
            Whether to show a progress bar.
        warm_start : bool, default=False
            Whether `fit` goes on from the present weights and scaling, with a fresh solver.
        momentum : float, default=0.9
            Of "sgd" and "backprop", from 0 to 1.
        nesterovs_momentum : bool, default=True
            Whether "sgd" uses Nesterov's momentum.
        early_stopping : bool, default=False
            Whether to judge progress on held-out rows, and keep the best epoch's weights. "lbfgs"
            ignores it.
        validation_fraction : float, default=0.1
            The share of the rows that `early_stopping` holds out.
        beta_1 : float, default=0.9
            Adam's decay for the mean gradient.
        beta_2 : float, default=0.999
            Adam's decay for the mean squared gradient.
        epsilon : float, default=1e-8
            Added to Adam's denominator.
        n_iter_no_change : int, default=10
            Training ends once more epochs than this in a row have made no progress.
        max_fun : int, default=15000
            The most evaluations of the loss by "lbfgs".
        rprop_step_init : float, default=0.1
            Each weight's first step in RPROP.
        rprop_step_min : float, default=2.0**-23
            The shortest step.
        rprop_step_max : float, default=50.0
            The longest step.
        rprop_growth : float, default=1.2
            The factor on a step while its gradient keeps its sign.
        rprop_shrinkage : float, default=0.5
            The factor on a step when that sign flips.
        initial_temperature : float, default=10.0
            The first temperature of annealing, in units of the loss summed over rows.
        final_temperature : float, default=0.1
            Annealing ends there, with the best weights that it has met.
        cooling_ratio : float, default=0.95
            The factor on the temperature after each epoch.
        moves_per_step : int, default=10
            The weights that are redrawn, one at a time, at each temperature.""",
    "fitted": """
        coefs_ : list of ndarray
            Each layer's (inputs, outputs) weights. The first acts on the scaled columns. They are
            read-only once the network has predicted: assign a new list to change them.
        intercepts_ : list of ndarray
            Each layer's biases.
        input_centres_, input_scales_ : ndarray of shape (n_features,)
            The network sees ``(X - input_centres_) / input_scales_``.
        input_bounds_ : ndarray of shape (2, n_features) or None
            The low and high values that X is clipped to first, if `fit` met fill values.
        input_moments_ : ndarray of shape (3, n_features) or None
            The counts, means and sums of squares from which `partial_fit` refines the scaling.
        activation_ : tuple
            The hidden layers' activation with its a and b, as they were fitted.
        out_activation_ : str
            The output layer's activation.
        loss_function_ : str
            The `loss` that was fitted.
        n_layers_ : int
            The number of layers, with the input and the output.
        n_outputs_ : int
            The units in the output layer.
        loss_curve_ : list of float
            The mean loss of each epoch, with the penalty.
        loss_, best_loss_ : float
            The last and the least of them. With `early_stopping` the least is None.
        validation_scores_ : list of float or None
            With `early_stopping`, each epoch's score on the held-out rows.
        best_validation_score_ : float or None
            The highest of them.
        n_iter_ : int
            The epochs of the last call.
        t_ : int
            The rows seen in all epochs.
        solver_state_ : tuple
            For `partial_fit`: the solver, its steps so far, and two numbers for each weight.""",
}
