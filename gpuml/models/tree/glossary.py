"""Docstring entries that the tree estimators share. See `gpuml._docstrings`."""

GLOSSARY = {
    "class_criterion": """
        criterion : {"gini", "entropy", "log_loss"}, default="gini"
            The impurity that splits lower. "log_loss" is another name for "entropy".""",
    "regression_criterion": """
        criterion : {"squared_error", "friedman_mse", "absolute_error"}, default="squared_error"
            The impurity that splits lower. The first two choose the same splits. With
            "absolute_error" leaves answer with medians; it is slower, and takes no categories,
            surrogates or several targets.""",
    "splitter": """
        splitter : {"best"}, default="best"
            Accepted for scikit-learn's sake.""",
    "max_depth": """
        max_depth : int or None, default=None
            The greatest depth of a tree. None sets no limit.""",
    "node_sizes": """
        min_samples_split : int or float, default=2
            The fewest distinct rows in a node that is split. A float is a fraction of all rows.
        min_samples_leaf : int or float, default=1
            The fewest distinct rows in a leaf. A float is a fraction of all rows.
        min_weight_fraction_leaf : float, default=0.0
            The smallest fraction of its tree's weight that a leaf may hold, up to 0.5.""",
    "max_features_meaning": """
            The number of columns that each node draws and tries: a count, a fraction, a function
            of the number of columns, or None for all. If none can be split, it draws more.""",
    "pruning": """
        max_leaf_nodes : int or None, default=None
            The most leaves in a tree. The tree is grown and then pruned to the splits that
            best-first growth would have made, so this saves no time in `fit`.
        min_impurity_decrease : float, default=0.0
            The smallest fall in impurity, weighted by the node's fraction of its tree's weight,
            for which a split is made.
        ccp_alpha : float, default=0.0
            Minimal cost-complexity pruning removes each subtree that lowers the cost by no more
            than this for each leaf that it adds. 0 prunes nothing.
        monotonic_cst : None, default=None
            Accepted for scikit-learn's sake. There are no monotonic constraints.""",
    "class_weight": """
        class_weight : dict, "balanced" or None, default=None
            A factor on the weights of each label's rows. "balanced" gives all classes the same
            total weight.""",
    "surrogates": """
        use_surrogates : bool, default=False
            Whether rows that lack a split's value follow surrogate splits on other columns, as in
            CART. Otherwise each split learns one direction for them.
        max_surrogates : int, default=5
            The most surrogates that a split keeps.""",
    "categorical_features": """
        categorical_features : array-like of int, str or bool, or None, default=None
            Columns to split by subsets, as indices, names or a mask. Text and pandas categories
            need no mention.""",
    "category_penalty": """
        category_penalty : float, default=1.0
            Regularises splits on columns with more than two categories. At 1, a split is charged
            about the gain that pure noise with as many categories would show, so that such
            columns compete fairly with the others. 0 gives CART's exact search.""",
    "max_categories": """
        max_categories : int, default=10
            From 2 to 16. In a node with three or more classes, all subsets of the categories are
            tried, after they have been clustered into this many groups if there are more.""",
    "regression_accuracy": """
        regression_accuracy : float, default=0.0
            A node whose weighted standard deviation is below this is not split.""",
    "cross_validation": """
        cv_folds : int, array-like of shape (n_samples,) or None, default=None
            Prune to the subtree that cross-validation prefers. A number of folds, which are
            stratified by class, or each row's fold.
        one_standard_error : bool, default=True
            With `cv_folds`, whether to choose the smallest subtree within one standard error of
            the best.""",
    "n_trees": """
        n_estimators : int or None, default=100
            The number of trees. With `oob_tol` it is the most, and None then means 1,000.""",
    "bagging": """
        bootstrap : bool, default=True
            Whether each tree is grown on rows drawn with replacement, and not on all of them.
        max_samples : int, float or None, default=None
            The draws for each tree: a count, or a fraction of the total weight. None means one
            for each row.
        oob_score : bool or callable, default=False
            Whether to score each row by the trees that did not draw it. A callable is given the
            true and the predicted responses, and replaces accuracy or R squared.
        oob_importance : bool, default=False
            Whether to compute `oob_importances_`.
        oob_tol : float or None, default=None
            Stop at the first tree, from the tenth on, that brings `oob_error_` this low.
        warm_start : bool, default=False
            Whether `fit` keeps the trees that there are, and adds more up to `n_estimators`.""",
    "tree_attributes": """
        forest_ : Forest
            The nodes of all trees, as flat arrays.
        feature_importances_ : ndarray of shape (n_features_in_,)
            Each column's fraction of the fall in impurity. They sum to 1, unless no tree splits.
        n_outputs_ : int
            The number of targets. Only regression trees and forests take several.
        category_places_ : dict of int to ndarray
            For each column with more than 255 categories, the number that stands for each.
        columns_with_nan_ : list of int
            The columns that had missing values in training.""",
    "n_classes_": """
        n_classes_ : int
            The number of classes.""",
    "pruning_attributes": """
        ccp_alpha_ : float
            The `ccp_alpha` that gives this tree, as cross-validation chose it or as it was given.
        cv_results_ : dict of str to ndarray
            With `cv_folds`: the "ccp_alpha", "n_leaves", "error" and "standard_error" of each
            subtree.""",
    "forest_attributes": """
        estimators_ : list of DecisionTreeClassifier or DecisionTreeRegressor
            The trees one by one. They are built on each access.
        n_estimators_ : int
            The number of trees, which `oob_tol` can make smaller than `n_estimators`.
        oob_score_ : float
            Out-of-bag accuracy or R squared. The ``oob_`` attributes are present if `oob_score`,
            `oob_importance` or `oob_tol` is set. Asking for them never changes a tree.
        oob_error_ : float
            The fraction of rows that are wrong out of bag, or their mean squared error.
        oob_tree_counts_ : ndarray of shape (n_samples,)
            How many trees did not draw each row. Rows with a count or a weight of 0 are left out
            of the score.
        oob_importances_ : ndarray of shape (n_features_in_,)
            With `oob_importance`: how much each tree's loss on its out-of-bag rows grows when a
            column is permuted among them (Breiman, 2001). Negative values become 0, and the rest
            sum to 1.
        tree_keys_ : ndarray of shape (n_estimators_,)
            Each tree's seed.
        bag_check_ : int
            A checksum of what the bootstraps drew from, by which a warm start knows its rows.
        n_shards_ : int
            After a distributed fit: above 1, each tree saw only one of that many shards.""",
    "differences": """
        Unlike scikit-learn's, it takes text, categories and DataFrames as they are, runs on all
        cores or a GPU by default, and gives the same model for one seed on every device. Splits
        are searched on 256 bins and refined on the exact values. It has no monotonic
        constraints, and a classifier takes one target. `to_sklearn` converts it for tools that
        need scikit-learn's own classes.""",
    "node_names": """
        feature_names : sequence of str or None, default=None
            Names to show in place of the table's own.
        class_names : sequence of str or None, default=None
            Names to show in place of `classes_`.""",
    "y_responses": """
        y : array-like of shape (n_samples,), default=None
            Labels of any sortable type for a classifier, or numbers for a regressor, which may have
            a column for each of several targets. Leave it out with a `TrainData`.""",
}
