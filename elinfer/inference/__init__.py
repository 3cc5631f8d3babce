"""Tests, intervals and regions, for any statistic that can be profiled."""
