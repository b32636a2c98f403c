from workers.providers.digitalocean.provider import DigitalOcean

__all__ = ["DigitalOcean"]
