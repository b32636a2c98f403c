"""What the stand-in sells. The names are DigitalOcean's; the prices are examples."""

from typing import Any

JSON = dict[str, Any]

GPU_REGIONS = ["nyc2", "tor1"]


def _size(slug: str, cpus: int, memory_gib: int, price: float, gpus: int = 0, model: str = "") -> JSON:
    size = {
        "slug": slug,
        "memory": memory_gib * 1024,
        "vcpus": cpus,
        "disk": 720 if gpus else 25,
        "transfer": 15.0,
        "price_monthly": round(price * 744, 2),
        "price_hourly": price,
        "regions": GPU_REGIONS if gpus else [*GPU_REGIONS, "fra1"],
        "available": True,
        "description": "GPU" if gpus else "Basic",
    }
    return size | ({"gpu_info": {"count": gpus, "model": model}} if gpus else {})


def _image(number: int, slug: str, name: str, distribution: str) -> JSON:
    return {
        "id": number,
        "slug": slug,
        "name": name,
        "distribution": distribution,
        "type": "base",
        "public": True,
        "status": "available",
        "regions": [*GPU_REGIONS, "fra1"],
    }


SIZES = {
    size["slug"]: size
    for size in [
        _size("s-1vcpu-1gb", 1, 1, 0.00893),
        _size("gpu-l40sx1-48gb", 8, 64, 1.57, 1, "nvidia_l40s"),
        _size("gpu-h100x1-80gb", 20, 240, 3.39, 1, "nvidia_h100"),
        _size("gpu-h100x8-640gb", 160, 1920, 23.92, 8, "nvidia_h100"),
        _size("gpu-mi300x1-192gb", 20, 240, 1.99, 1, "amd_mi300x"),
    ]
}
IMAGES = [
    _image(101, "gpu-h100x1-base", "NVIDIA AI/ML Ready", "Ubuntu"),
    _image(102, "gpu-h100x8-base", "NVIDIA AI/ML Ready with NVLink", "Ubuntu"),
    _image(103, "ubuntu-24-04-x64", "24.04 (LTS) x64", "Ubuntu"),
    _image(104, "debian-12-x64", "12 x64", "Debian"),
    _image(105, "rockylinux-9-x64", "9 x64", "Rocky Linux"),
]
REGIONS = {
    slug: {
        "slug": slug,
        "name": name,
        "available": True,
        "features": ["metadata", "storage"],
        "sizes": [size["slug"] for size in SIZES.values() if slug in size["regions"]],
    }
    for slug, name in {"nyc2": "New York 2", "tor1": "Toronto 1", "fra1": "Frankfurt 1"}.items()
}
ACCOUNT = {
    "uuid": "stand-in-account",
    "email": "hoster@example.com",
    "email_verified": True,
    "droplet_limit": 500,
    "floating_ip_limit": 3,
    "status": "active",
    "status_message": "",
}
