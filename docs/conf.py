"""Sphinx settings. `make docs` builds the manual and the API reference into build/docs."""

import re

import gpuml

project, release = "gpuml", gpuml.__version__
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc"]
html_theme = "furo"
default_role = "py:obj"
myst_heading_anchors = 3

autodoc_typehints = "none"
autodoc_default_options = {"members": True, "inherited-members": "BaseEstimator,tuple"}
numpydoc_show_class_members = False


def _is_left_out(app, what, name, member, skip, options):
    """Fitted attributes stand in the class's own docstring, and scikit-learn documents its own."""
    is_ours = (getattr(member, "__module__", None) or "").startswith("gpuml")
    is_method = callable(member) and is_ours and name != "check_loaded"
    return skip or not is_method or (name.startswith("set_") and name.endswith(("_request", "put")))


def _escape_underscores(app, what, name, member, options, lines):
    """To reStructuredText, a bare name that ends in an underscore is a link."""
    parts = re.split(r"(``.*?``|`.*?`|^ *(?:>>>|\.\.\.) .*$)", "\n".join(lines), flags=re.M)
    parts[::2] = [re.sub(r"(?<=[a-z])_\b(?!\*)", r"\\_", prose) for prose in parts[::2]]
    lines[:] = "".join(parts).split("\n")


def setup(app):
    app.connect("autodoc-process-docstring", _escape_underscores, priority=900)
    app.connect("autodoc-skip-member", _is_left_out)
