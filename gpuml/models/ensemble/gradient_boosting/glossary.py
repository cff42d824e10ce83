"""Docstring entries that the gradient boosting estimators share. See `gpuml._docstrings`."""

from gpuml.models.tree.glossary import GLOSSARY as TREE_GLOSSARY

GLOSSARY = TREE_GLOSSARY | {
    "boosting_parameters": """
        learning_rate : float, default=0.1
            A factor on every leaf's value.
        max_iter : int, default=100
            The most rounds.
        max_leaf_nodes : int or None, default=31
            The most leaves in a tree. The leaf with the highest gain is split first.
        max_depth : int or None, default=None
            The greatest depth of a tree. None sets no limit.
        min_samples_leaf : int, default=20
            The fewest rows in a leaf. Rows without weight do not count.
        l2_regularization : float, default=0.0
            Added to a leaf's sum of hessians, which shrinks the values of small leaves.
        max_features : float, default=1.0
            The fraction of the columns that each node draws and tries.
        subsample : float, default=1.0
            The chance of each row to be among those that a round learns from.
        max_bins : int, default=255
            From 2 to 255: the most bins for a column's values. Missing ones have another.
        categorical_features : array-like of int, str or bool, or None, default="from_dtype"
            Columns to split by subsets, as indices, names or a mask. Text and pandas categories
            need no mention.
        category_penalty : float, default=1.0
            Regularises splits on columns with more than two categories. At 1, a split is charged
            about the gain that pure noise with as many categories would show. 0 gives
            scikit-learn's splits.
        monotonic_cst : array-like of shape (n_features,), dict or None, default=None
            For each column, or by name: 1 if the score may only rise with it, -1 if it may only
            fall, or 0. Not for categories, nor with more than two classes.
        interaction_cst : {"pairwise", "no_interactions"}, sequence or None, default=None
            Groups of columns, by index or name. A path from the root splits only on columns of one
            group. Those not listed make one more group.
        warm_start : bool, default=False
            Whether `fit` keeps the rounds that there are, and adds more up to `max_iter`.
        early_stopping : "auto" or bool, default="auto"
            Whether to stop once the score no longer improves, and keep the rounds up to the best.
            "auto" does so with more than 10,000 rows, or with `X_val`.
        scoring : str, callable or None, default="loss"
            What early stopping watches: the loss, a scikit-learn scorer, or with None `score`.
        validation_fraction : float, int or None, default=0.1
            The fraction or number of rows that early stopping holds out, stratified by class.
            With None it watches the training rows.
        n_iter_no_change : int, default=10
            Stop after this many rounds in a row that do not beat the score before them.
        tol : float, default=1e-7
            By how much a score must be beaten.
        verbose : int, default=0
            Whether to show a progress bar.""",
    "boosting_attributes": """
        n_iter_ : int
            The number of rounds that were kept.
        n_trees_per_iteration_ : int
            The number of classes if there are more than two, or else 1.
        do_early_stopping_ : bool
            Whether early stopping was used.
        train_score_ : ndarray of shape (n_iter_ + 1,)
            The score on the training rows at the start and after each round. For the loss it is
            minus the mean. Empty without early stopping.
        validation_score_ : ndarray of shape (n_iter_ + 1,)
            The same on the held-out rows. Empty if there were none.
        is_categorical_ : ndarray of shape (n_features_in_,) or None
            Which columns are categorical, or None if none is.
        baseline_ : ndarray of shape (n_trees_per_iteration_,)
            The scores before the first round.
        link_ : {"identity", "log", "logit", "softmax"}
            How scores stand to predictions.
        seed_ : int
            What `random_state` gave. A warm start keeps it.
        forest_ : Forest
            The nodes of all trees, round after round. `mean` is what a leaf adds to its score.
        feature_importances_ : ndarray of shape (n_features_in_,)
            Each column's fraction of the gain. They sum to 1, unless no tree splits.
        n_outputs_ : int
            Always 1.
        category_places_ : dict of int to ndarray
            For each column with more than 255 categories, the bin of each that
            `columns_` has kept: those with five rows or more.
        columns_with_nan_ : list of int
            The columns that had missing values in training.""",
    "boosting_differences": """
        Unlike scikit-learn's, it takes text, dates and any number of categories, has `subsample`
        and importances, and drops the rounds after the best when it stops early. Where scores are
        logarithms, no tree moves one by more than 2. It runs on all cores or a GPU, and gives the
        same model for one seed on every device.""",
}
