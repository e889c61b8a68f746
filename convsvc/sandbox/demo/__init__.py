"""`convsvc demo`."""
