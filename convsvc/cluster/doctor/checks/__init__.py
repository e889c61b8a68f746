"""Turning what was observed into findings. `examine.py` lists the checks."""
