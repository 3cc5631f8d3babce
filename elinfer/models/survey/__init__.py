"""What a survey design estimates by itself: means, totals, quantiles and cross-tables."""
