from workers.providers.ec2.provider import EC2

__all__ = ["EC2"]
