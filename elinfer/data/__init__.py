"""The one door for data: column types, missing values, copies, formulas and sources of rows."""
