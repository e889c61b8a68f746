"""Leaving a version: rewriting stored objects, and moving their managedFields to another."""
