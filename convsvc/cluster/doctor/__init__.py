"""Diagnosing the conversion webhooks of any cluster. `examine.py` runs a diagnosis."""
