"""Reading the cluster and calling webhooks through the API server. Nothing here judges."""
