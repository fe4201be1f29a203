"""`make repair`: parts.py divides the samples, trials.py converts and judges, and search.py says what to try."""
