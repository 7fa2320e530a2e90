"""Scores, comparison sheets, the report page and movies."""
