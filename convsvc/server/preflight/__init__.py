"""`serve --preflight`: what is tried before new pods or converters replace the old."""
