"""How far a shift of the population can move an estimate."""
