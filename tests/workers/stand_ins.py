"""The same few handles on each stand-in cloud, seen from behind its API."""

from collections import Counter

from workers.providers import digitalocean, ec2


class DigitalOceanCloud:
    client = digitalocean.client.Client
    pool = {"region": "tor1", "instance_type": "gpu-h100x1-80gb", "image": "gpu-h100x1-base"}
    root_volumes = 0

    def __init__(self, stand_in, nodes):
        self.stand_in, self.account, self.tick = stand_in, stand_in.account, stand_in.tick
        self.account.nodes, self.faults = nodes, self.account.faults
        self.credential = {
            "provider": "digitalocean",
            "endpoint": stand_in.endpoint,
            "secrets": {"token": stand_in.token},
        }

    def holdings(self):
        state = self.account.state
        return +Counter(instance=len(state.droplets), volume=len(state.volumes), key=len(state.keys))

    def end(self, instance_id):
        self.account.delete_droplet(self.account.state.droplets[instance_id])

    @staticmethod
    def name_request(method, path, *_, **query):
        collection, *rest = path.removeprefix("account/").split("/")
        return f"{method} {collection}{'/id' * bool(rest)} {query.get('type', '')}".strip()


class EC2Cloud:
    client = ec2.client.Client
    pool = {"region": "us-east-1", "instance_type": "g5.xlarge", "image": "ami-785db401"}
    root_volumes = 1

    def __init__(self, front, nodes):
        self.front, self.tick, self.faults = front, front.tick, front.faults
        front.nodes = nodes
        secrets = {"access_key_id": "testing", "secret_access_key": "testing"}
        self.credential = {"provider": "ec2", "endpoint": front.endpoint, "secrets": secrets}

    def holdings(self):
        return +self.front.holdings()

    def end(self, instance_id):
        self.front.backend.terminate_instances([instance_id])

    @staticmethod
    def name_request(service, region, operation, **parameters):
        return f"{operation}{'/id' * bool(parameters.keys() & {'InstanceIds', 'VolumeIds', 'KeyNames'})}"
