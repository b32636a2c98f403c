"""One module for each kind of object: what its pages show, and its actions."""
