"""The front's side of the fork server and the workers."""
