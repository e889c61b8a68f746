"""Finding what would break if a version of a CRD were no longer served."""
