"""The two ports: connections, request bodies and handlers."""
