"""What the hoster does, and what its hardware does to it."""
