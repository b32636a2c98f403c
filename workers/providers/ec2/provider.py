from typing import Annotated, Any

from msgspec import Meta, Struct, convert

from workers.providers import errors
from workers.providers.ec2 import catalog
from workers.providers.ec2.client import Client
from workers.providers.interface import (
    Access,
    Image,
    Instance,
    Kind,
    Launch,
    ListedImage,
    Provider,
    RequestBudget,
    Size,
    State,
    TaggedResource,
)
from workers.providers.options import DEFAULT_ROOT_VOLUME_GIB

INSTALLATION_TAG = "gpuplane.io/installation"
MACHINE_TAG = "gpuplane.io/machine"
CLUSTER_TAG = "gpuplane.io/cluster"
STATES: dict[str, State] = {
    "pending": "starting",
    "running": "running",
    "stopping": "stopped",
    "stopped": "stopped",
    "shutting-down": "ending",
    "terminated": "gone",
}


class Options(Struct, forbid_unknown_fields=True):
    subnet_id: str = ""
    security_group_ids: list[str] = []
    instance_profile: str = ""
    root_volume_gib: Annotated[int, Meta(ge=8, le=16384)] = DEFAULT_ROOT_VOLUME_GIB


class EC2(Provider):
    title = "Amazon EC2"
    secret_fields = ("access_key_id", "secret_access_key")
    options_type = Options
    budget = RequestBudget(burst=100, per_second=5)
    max_user_data_bytes = 16 * 1024
    max_volumes = 10
    ssh_user = {"ubuntu": "ubuntu", "debian": "admin"}
    provider_id_format = "aws:///{zone}/{instance_id}"
    sells_spot = True
    regional = True
    launch_makes_volumes = True

    def __init__(self, access: Access) -> None:
        super().__init__(access)
        self.client = Client(access)

    def account(self) -> str:
        return self.client.request("sts", self.client.home_region, "get_caller_identity")["Account"]

    def regions(self) -> list[str]:
        return catalog.regions(self.client)

    def sizes(self, region: str) -> list[Size]:
        return catalog.sizes(self.client, region)

    def image(self, region: str, reference: str) -> Image:
        return catalog.image(self.client, region, reference)

    def listed_images(self, region: str) -> list[ListedImage]:
        return catalog.listed_images(self.client, region)

    def instances(self, region: str) -> list[Instance]:
        return self._describe_instances(region, Filters=self._ours(), MaxResults=1000)

    def instance(self, region: str, instance_id: str) -> Instance | None:
        try:
            return next(iter(self._describe_instances(region, InstanceIds=[instance_id])), None)
        except errors.NotFound:
            return None

    def launch(self, launch: Launch) -> Instance:
        options = convert(launch.options, Options)
        optional = {
            "SubnetId": options.subnet_id,
            "SecurityGroupIds": options.security_group_ids,
            "IamInstanceProfile": options.instance_profile and {"Name": options.instance_profile},
            # A persistent request would start a new instance after each one we delete.
            "InstanceMarketOptions": launch.spot
            and {"MarketType": "spot", "SpotOptions": {"SpotInstanceType": "one-time"}},
        }
        answer = self.client.request(
            "ec2",
            launch.region,
            "run_instances",
            ClientToken=self._name(launch.machine),
            MinCount=1,
            MaxCount=1,
            ImageId=launch.image.id,
            InstanceType=launch.size,
            KeyName=launch.key_id,
            UserData=launch.user_data,
            BlockDeviceMappings=self._disks(launch, options),
            TagSpecifications=self._tags(launch.machine, "instance", "volume", cluster=launch.cluster),
            # One hop keeps pods away from the user data and the instance profile.
            MetadataOptions={"HttpTokens": "required", "HttpPutResponseHopLimit": 1},
            **{name: value for name, value in optional.items() if value},
        )
        return self._instance(launch.region, answer["Instances"][0])

    def keys(self, region: str) -> list[TaggedResource]:
        found = self.client.all("ec2", region, "describe_key_pairs", "KeyPairs", Filters=self._ours())
        return [TaggedResource("key", key["KeyName"], _tag(key, MACHINE_TAG), region) for key in found]

    def find_key(self, region: str, machine: str, public_key: str) -> str | None:
        return self._name(machine) if self.exists(region, "key", self._name(machine)) else None

    def create_key(self, region: str, machine: str, public_key: str) -> str:
        return self.client.request(
            "ec2",
            region,
            "import_key_pair",
            KeyName=self._name(machine),
            PublicKeyMaterial=public_key.encode(),
            TagSpecifications=self._tags(machine, "key-pair"),
        )["KeyName"]

    def volumes(self, region: str, machine: str = "") -> list[TaggedResource]:
        found = self.client.all("ec2", region, "describe_volumes", "Volumes", Filters=self._ours(machine))
        return [
            TaggedResource("volume", v["VolumeId"], _tag(v, MACHINE_TAG), region, bool(v.get("Attachments")))
            for v in found
            if v["State"] != "deleted"
        ]

    def volume_device(self, machine: str, index: int) -> str:
        return f"/dev/sd{chr(ord('f') + index)}"

    def exists(self, region: str, kind: Kind, resource_id: str) -> bool:
        if kind == "instance":
            instance = self.instance(region, resource_id)
            return instance is not None and instance.state != "gone"
        try:
            if kind == "key":
                found = self.client.all(
                    "ec2", region, "describe_key_pairs", "KeyPairs", KeyNames=[resource_id]
                )
            else:
                found = self.client.all("ec2", region, "describe_volumes", "Volumes", VolumeIds=[resource_id])
        except errors.NotFound:
            return False
        return any(resource.get("State") != "deleted" for resource in found)

    def delete(self, region: str, kind: Kind, resource_id: str) -> None:
        if kind == "instance":
            self.client.request("ec2", region, "terminate_instances", InstanceIds=[resource_id])
        elif kind == "volume":
            self.client.request("ec2", region, "delete_volume", VolumeId=resource_id)
        else:
            self.client.request("ec2", region, "delete_key_pair", KeyName=resource_id)

    def _name(self, machine: str) -> str:
        return f"{self.tag}-{machine}"

    def _ours(self, machine: str = "") -> list[dict[str, Any]]:
        tags = {INSTALLATION_TAG: self.tag, MACHINE_TAG: machine}
        return [{"Name": f"tag:{key}", "Values": [value]} for key, value in tags.items() if value]

    def _tags(self, machine: str, *resource_types: str, cluster: str = "") -> list[dict[str, Any]]:
        tags = {INSTALLATION_TAG: self.tag, MACHINE_TAG: machine, CLUSTER_TAG: cluster, "Name": machine}
        pairs = [{"Key": key, "Value": value} for key, value in tags.items() if value]
        return [{"ResourceType": resource_type, "Tags": pairs} for resource_type in resource_types]

    def _disks(self, launch: Launch, options: Options) -> list[dict[str, Any]]:
        """Every disk, the image's own too, is mapped so that it ends with the instance."""
        disks: dict[str, dict[str, Any]] = {device: {} for device in launch.image.disks}
        disks[launch.image.disks[0]] = {"VolumeSize": options.root_volume_gib, "VolumeType": "gp3"}
        for index, size_gib in enumerate(launch.volume_sizes_gib):
            device = self.volume_device(launch.machine, index)
            disks[device] = {"VolumeSize": size_gib, "VolumeType": "gp3", "Encrypted": True}
        return [
            {"DeviceName": device, "Ebs": ebs | {"DeleteOnTermination": True}}
            for device, ebs in disks.items()
        ]

    def _describe_instances(self, region: str, **parameters: Any) -> list[Instance]:
        groups = self.client.all("ec2", region, "describe_instances", "Reservations", **parameters)
        return [self._instance(region, found) for group in groups for found in group["Instances"]]

    def _instance(self, region: str, found: dict[str, Any]) -> Instance:
        zone = found["Placement"]["AvailabilityZone"]
        return Instance(
            id=found["InstanceId"],
            machine=_tag(found, MACHINE_TAG),
            region=region,
            size=found["InstanceType"],
            state=STATES.get(found["State"]["Name"], "starting"),
            provider_id=self.provider_id_format.format(zone=zone, instance_id=found["InstanceId"]),
            tagged=_tag(found, INSTALLATION_TAG) == self.tag,
            cluster=_tag(found, CLUSTER_TAG),
            address=found.get("PublicIpAddress") or found.get("PrivateIpAddress", ""),
            volume_ids=tuple(
                mapping["Ebs"]["VolumeId"]
                for mapping in found.get("BlockDeviceMappings", ())
                if mapping["DeviceName"] != found.get("RootDeviceName")
            ),
        )


def _tag(resource: dict[str, Any], key: str) -> str:
    return next((tag["Value"] for tag in resource.get("Tags", ()) if tag["Key"] == key), "")
