"""`convsvc status`: one installation on one screen."""
