"""Pointing a CRD at convsvc, and taking the webhook off again."""
