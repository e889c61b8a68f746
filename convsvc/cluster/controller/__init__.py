"""The loops of `serve --service`, which keep the certificate Secret, the canary and the wiring."""
