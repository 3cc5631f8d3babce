"""The convex program that everything else is built on. This layer knows only matrices."""
