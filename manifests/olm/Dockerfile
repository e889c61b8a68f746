# The image that the ClusterServiceVersion runs. Its build context is the repository.
FROM convsvc:0.2.0
COPY converters/cronjob /converters/cronjob
