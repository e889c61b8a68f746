"""The steps and the stash, with no I/O. docs/engine.md explains them, and defines their terms."""
