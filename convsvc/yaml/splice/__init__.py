"""Changing the value of a YAML or JSON text while keeping its comments and layout."""
