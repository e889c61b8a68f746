"""Kubernetes as data: values, paths, schemas and reviews. No I/O, and no converters."""
