"""Models for data with gaps: missed visits, and imputed values."""
