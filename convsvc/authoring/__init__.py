"""Tools for converter authors: writing, testing and applying converters."""
