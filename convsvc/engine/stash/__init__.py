"""The annotations in which an object carries what its current version cannot hold."""
