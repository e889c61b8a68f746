"""The proxy: kinds that another webhook answers, in place of the workers."""
