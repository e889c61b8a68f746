"""The guard's judgement of one write. docs/guard.md states the rules."""
