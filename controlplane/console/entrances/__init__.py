"""The ways into the console: a password, its reset, an invitation and single sign-on."""
