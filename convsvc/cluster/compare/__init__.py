"""Comparing the webhook that a CRD uses with another conversion, by reads and dry runs."""
