"""The likelihood ratio of any smooth function of the rows' weights."""
