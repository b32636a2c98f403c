"""DigitalOcean's routes, as far as gpuplane uses them."""

from math import ceil

import httpx

from controlplane.sandbox.digitalocean.account import Account, Refused, key_json, timestamp, volume_json
from controlplane.sandbox.digitalocean.catalog import ACCOUNT, IMAGES, JSON, REGIONS, SIZES

MAX_PAGE_SIZE = 200

Answer = tuple[int, JSON | None]


def answer(account: Account, method: str, url: httpx.URL, body: JSON) -> Answer:
    state = account.state
    match method, url.path.removeprefix("/v2/").split("/"):
        case "GET", ["account"]:
            return 200, {"account": ACCOUNT}
        case "GET", ["regions"]:
            return _page(url, "regions", list(REGIONS.values()))
        case "GET", ["sizes"]:
            return _page(url, "sizes", list(SIZES.values()))
        case "GET", ["images"]:
            return _page(url, "images", IMAGES)

        case "GET", ["account", "keys"]:
            return _page(url, "ssh_keys", [key_json(key) for key in account.visible(state.keys)])
        case "POST", ["account", "keys"]:
            return 201, {"ssh_key": key_json(account.create_key(body))}
        case "GET", ["account", "keys", reference]:
            return 200, {"ssh_key": key_json(account.find(state.keys, reference))}
        case "DELETE", ["account", "keys", reference]:
            del state.keys[account.find(state.keys, reference).id]
            return 204, None

        case "GET", ["volumes"]:
            volumes = [
                volume_json(volume)
                for volume in account.visible(state.volumes)
                if url.params.get("name") in (None, volume.name)
                and url.params.get("region") in (None, volume.region)
            ]
            return _page(url, "volumes", volumes)
        case "POST", ["volumes"]:
            return 201, {"volume": volume_json(account.create_volume(body))}
        case "GET", ["volumes", reference]:
            return 200, {"volume": volume_json(account.find(state.volumes, reference))}
        case "DELETE", ["volumes", reference]:
            account.delete_volume(account.find(state.volumes, reference))
            return 204, None
        case "POST", ["volumes", reference, "actions"] if body["type"] == "attach":
            droplet = account.find(state.droplets, str(body["droplet_id"]))
            account.attach(account.find(state.volumes, reference), droplet)
            action = {
                "type": "attach_volume",
                "status": "completed",
                "started_at": timestamp(account.clock()),
            }
            return 202, {"action": action}

        case "GET", ["droplets"]:
            return _page(url, "droplets", _droplets(account, url.params))
        case "POST", ["droplets"]:
            return 202, {"droplet": account.droplet_json(account.create_droplet(body)), "links": {}}
        case "GET", ["droplets", reference]:
            return 200, {"droplet": account.droplet_json(account.find(state.droplets, reference))}
        case "DELETE", ["droplets", reference]:
            account.delete_droplet(account.find(state.droplets, reference))
            return 204, None
    raise Refused(404, "The stand-in has no such route.")


def _droplets(account: Account, query: httpx.QueryParams) -> list[JSON]:
    if "tag_name" in query and ("type" in query or "name" in query):
        raise Refused(422, "tag_name can not be combined with type or name.")
    return [
        droplet
        for droplet in map(account.droplet_json, account.visible(account.state.droplets))
        if ("gpu_info" in droplet["size"]) == (query.get("type") == "gpus")
        and query.get("tag_name") in (None, *droplet["tags"])
        and query.get("name") in (None, droplet["name"])
    ]


def _page(url: httpx.URL, key: str, items: list[JSON]) -> Answer:
    size = min(max(int(url.params.get("per_page", 20)), 1), MAX_PAGE_SIZE)
    page, last = max(int(url.params.get("page", 1)), 1), ceil(len(items) / size)
    body: JSON = {key: items[(page - 1) * size : page * size], "meta": {"total": len(items)}}
    pages = {"first": 1, "prev": page - 1} if page > 1 else {}
    pages |= {"next": page + 1, "last": last} if page < last else {}
    if pages:
        body["links"] = {"pages": {name: str(url.copy_set_param("page", n)) for name, n in pages.items()}}
    return 200, body
