"""Sphinx settings. Build with ``sphinx-build -W docs docs/_build``."""

import elinfer

project = "elinfer"
release = elinfer.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "numpydoc"]
exclude_patterns = ["_build"]
myst_heading_anchors = 3

autodoc_typehints = "none"
autodoc_member_order = "bysource"
numpydoc_show_class_members = False
templates_path = ["templates"]

html_theme = "furo"
html_title = "elinfer"
html_show_copyright = False
