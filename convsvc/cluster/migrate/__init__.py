"""Leaving a version: rewriting stored objects, moving their owners, and unwiring."""
