"""What `serve --service` does in a cluster, beside converting."""
