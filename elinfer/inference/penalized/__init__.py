"""Tests for means when the columns are many, or the program is penalized."""
