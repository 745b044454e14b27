"""Code that every frazil package carries its own copy of, so that none depends on another."""
