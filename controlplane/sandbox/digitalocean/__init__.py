"""A stand-in for DigitalOcean's API, whose droplets join the sandbox's cluster."""
