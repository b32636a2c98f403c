"""The sandbox and the product together, with an example hoster."""
