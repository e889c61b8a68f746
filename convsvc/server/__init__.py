"""The front process: it reads reviews, hands them to workers, and never runs a converter."""
