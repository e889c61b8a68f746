"""YAML as kubectl reads it, and edits of YAML text that leave the other lines alone."""

from convsvc.yaml.codec import YamlError, dump, load, load_all

__all__ = ["YamlError", "dump", "load", "load_all"]
