from workers.providers.digitalocean import DigitalOcean
from workers.providers.ec2 import EC2
from workers.providers.interface import Provider

PROVIDERS: dict[str, type[Provider]] = {"digitalocean": DigitalOcean, "ec2": EC2}
