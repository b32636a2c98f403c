"""What EC2 sells: GPU instance types, their prices, and images."""

import json
import re
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from workers.providers import errors
from workers.providers.ec2.client import Client, partition_of
from workers.providers.interface import Image, ListedImage, Size

# The Price List API is served from these, and each covers all of the usual partition.
PRICING_REGIONS = ("us-east-1", "eu-central-1", "ap-south-1")
# Elsewhere a spot price is in a currency that the answer doesn't name.
DOLLAR_PARTITIONS = ("aws", "aws-us-gov")
ARCHITECTURES = {"x86_64": "amd64", "arm64": "arm64"}
# An image has no field for its distribution, so its name and description have to tell.
DISTRIBUTIONS = {
    "Ubuntu": r"ubuntu",
    "Debian": r"debian",
    "Amazon Linux": r"amazon linux|amzn|al2023",
    "Red Hat Enterprise Linux": r"rhel|red hat",
    "SUSE": r"suse",
    "Rocky Linux": r"rocky",
    "Windows": r"windows",
}
# A region has some hundred thousand public images, and anyone can publish one under any name.
PUBLISHERS = ("099720109477", "136693071363", "amazon")  # Canonical, Debian and AWS.
PUBLIC_NAMES = (
    "ubuntu/images/hvm-ssd*/ubuntu-*-2?.04-*-server-*",
    "debian-1?-a??64-*",
    "Deep Learning*Base OSS Nvidia Driver GPU AMI (Ubuntu *",
)
BUILD_DATE = re.compile(r"\d{8}.*")


def sizes(client: Client, region: str) -> list[Size]:
    families = [{"Name": "instance-type", "Values": ["g*", "p*"]}]
    types = client.all("ec2", region, "describe_instance_types", "InstanceTypes", Filters=families)
    with_gpus = [found for found in types if _gpus(found).get("Count")]
    names = sorted(found["InstanceType"] for found in with_gpus)
    prices = _on_demand_prices(client, region)
    spot_prices = (
        _spot_prices(client, region, names) if names and partition_of(region) in DOLLAR_PARTITIONS else {}
    )
    return [
        Size(
            name=found["InstanceType"],
            gpus=_gpus(found)["Count"],
            gpu_vendor=_gpus(found)["Manufacturer"].lower(),
            gpu_model=_gpus(found)["Name"],
            cpus=found["VCpuInfo"]["DefaultVCpus"],
            memory_mib=found["MemoryInfo"]["SizeInMiB"],
            disk_gib=0,
            architecture=ARCHITECTURES.get(found["ProcessorInfo"]["SupportedArchitectures"][-1], "amd64"),
            price_per_hour=prices.get(found["InstanceType"]),
            spot_price_per_hour=spot_prices.get(found["InstanceType"]),
        )
        for found in with_gpus
    ]


def image(client: Client, region: str, reference: str) -> Image:
    for found in client.all("ec2", region, "describe_images", "Images", ImageIds=[reference]):
        name = found.get("Name", reference)
        root = found["RootDeviceName"]
        disks = [mapping["DeviceName"] for mapping in found["BlockDeviceMappings"] if "Ebs" in mapping]
        return Image(
            id=reference,
            name=name,
            distribution=_distribution(found),
            architecture=_architecture(found),
            disks=(root, *(disk for disk in disks if disk != root)),
        )
    raise errors.NotFound(f"EC2 has no image {reference} in {region}.")


def listed_images(client: Client, region: str) -> list[ListedImage]:
    """The account's own images, and the newest build of each well-known public one."""
    ready = {"Name": "state", "Values": ["available"]}
    named = {"Name": "name", "Values": PUBLIC_NAMES}
    own = client.all("ec2", region, "describe_images", "Images", Owners=["self"], Filters=[ready])
    public = client.all("ec2", region, "describe_images", "Images", Owners=PUBLISHERS, Filters=[ready, named])
    newest = {
        BUILD_DATE.sub("", found["Name"]): found
        for found in sorted(public, key=lambda found: found["CreationDate"])
    }
    return [
        ListedImage(found["ImageId"], found.get("Name", ""), _distribution(found), _architecture(found))
        for found in (*own, *newest.values())
    ]


def _distribution(image: dict[str, Any]) -> str:
    words = f"{image.get('Name', '')} {image.get('Description', '')}".lower()
    known = (title for title, pattern in DISTRIBUTIONS.items() if re.search(pattern, words))
    return next(known, "a distribution that its name and description don't tell")


def _architecture(image: dict[str, Any]) -> str:
    return ARCHITECTURES.get(image["Architecture"], image["Architecture"])


def _gpus(instance_type: dict[str, Any]) -> dict[str, Any]:
    return (instance_type.get("GpuInfo", {}).get("Gpus") or [{}])[0]


def _on_demand_prices(client: Client, region: str) -> dict[str, Decimal]:
    if partition_of(region) != "aws":
        return {}
    # A region policy usually exempts this API, so it is tried even where none of its regions is allowed.
    asked_in = next(filter(client.allows, PRICING_REGIONS), PRICING_REGIONS[0])
    wanted = {
        "regionCode": region,
        "instanceFamily": "GPU instance",
        "operatingSystem": "Linux",
        "tenancy": "Shared",
        "preInstalledSw": "NA",
        "capacitystatus": "Used",
        "marketoption": "OnDemand",
    }
    terms = [{"Type": "TERM_MATCH", "Field": field, "Value": value} for field, value in wanted.items()]
    try:
        products = client.all(
            "pricing", asked_in, "get_products", "PriceList", ServiceCode="AmazonEC2", Filters=terms
        )
    except errors.Unauthorized:
        # Prices need a permission of their own, and only a spend cap can't do without them.
        return {}
    return {
        product["product"]["attributes"]["instanceType"]: round(price, 6)
        for product in map(json.loads, products)
        for term in product["terms"].get("OnDemand", {}).values()
        for dimension in term["priceDimensions"].values()
        if (price := Decimal(dimension["pricePerUnit"].get("USD", 0)))
    }


def _spot_prices(client: Client, region: str, names: list[str]) -> dict[str, Decimal]:
    """The dearest zone's price, since a launch may land in any."""
    prices: dict[str, Decimal] = {}
    for entry in client.all(
        "ec2",
        region,
        "describe_spot_price_history",
        "SpotPriceHistory",
        InstanceTypes=names,
        ProductDescriptions=["Linux/UNIX"],
        StartTime=datetime.now(UTC),
    ):
        price = Decimal(entry["SpotPrice"])
        prices[entry["InstanceType"]] = max(price, prices.get(entry["InstanceType"], price))
    return prices


def regions(client: Client) -> list[str]:
    enabled = client.all("ec2", client.home_region, "describe_regions", "Regions")
    return sorted(filter(client.allows, (region["RegionName"] for region in enabled)))
