"""What a fitted regression can tell beyond its coefficients."""
