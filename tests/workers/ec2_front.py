"""A moto server behind a front that adds what moto lacks: client tokens, lag, prices, faults, booting."""

import base64
import io
import json
import re
import socket
import threading
from collections import Counter
from dataclasses import dataclass
from urllib.parse import parse_qsl
from xml.etree import ElementTree

from moto.core import DEFAULT_ACCOUNT_ID
from moto.ec2.models import ec2_backends
from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.serving import WSGIRequestHandler, make_server
from werkzeug.test import run_wsgi_app
from werkzeug.wrappers import Request, Response

from controlplane.sandbox.digitalocean.faults import Faults

REGION = "us-east-1"
PRICES = {"g5.xlarge": "1.0060000000", "p5.48xlarge": "55.0400000000"}
# What a Describe call asks by, the element that names a resource in its answer, and its "not found".
DESCRIBED = {
    "DescribeInstances": ("InstanceId.1", "instanceId", "InvalidInstanceID.NotFound"),
    "TerminateInstances": ("InstanceId.1", "", "InvalidInstanceID.NotFound"),
    "DescribeVolumes": ("VolumeId.1", "volumeId", "InvalidVolume.NotFound"),
    "DescribeKeyPairs": ("KeyName.1", "keyName", "InvalidKeyPair.NotFound"),
}


@dataclass
class Booting:
    user_data: str
    created: float
    node: str = ""
    advertised: bool = False


class Quiet(WSGIRequestHandler):
    def log(self, *_):
        pass


class EC2Front:
    def __init__(self):
        self.apps = {service: create_backend_app(service) for service in ("ec2", "sts")}
        self.backend = ec2_backends[DEFAULT_ACCOUNT_ID][REGION]
        self.server = make_server("127.0.0.1", 0, self.serve, request_handler=Quiet)
        self.endpoint = f"http://127.0.0.1:{self.server.server_port}"
        self.catalog = {}
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.server.shutdown()
        self.server.server_close()

    def reset(self, clock, nodes=None):
        self.clock, self.nodes, self.faults = clock, nodes, Faults()
        self.launches, self.born, self.booting, self.requests = {}, {}, {}, []
        self.prices_allowed, self.has_spot_role = True, True
        # The regions that the account has, those that a policy leaves to it, and those that were asked.
        self.regions, self.permitted_regions, self.asked_in = [REGION], None, set()
        for resources in (self.backend.reservations, self.backend.key_pairs, self.backend.volumes):
            resources.clear()

    def instances(self):
        return [found for found in self.backend.all_instances() if found.state != "terminated"]

    def holdings(self):
        return Counter(
            instance=len(self.instances()), volume=len(self.backend.volumes), key=len(self.backend.key_pairs)
        )

    def tick(self):
        alive = {found.id: found for found in self.instances()}
        for instance_id, machine in list(self.booting.items()):
            if instance_id not in alive:
                del self.booting[instance_id]
                if machine.node:
                    self.nodes.go_silent(machine.node)
            elif not machine.node and not self.faults.never_join:
                zone, resources = alive[instance_id].placement, {"cpu": "4", "memory": "16Gi"}
                zone = getattr(zone, "zone", zone)
                machine.node = self.nodes.register(machine.user_data, instance_id, zone, resources)
            elif machine.node and not machine.advertised and not self.faults.no_gpus:
                self.nodes.advertise(machine.node, "nvidia.com/gpu", 1)
                machine.advertised = True

    def serve(self, environ, start_response):
        body = Request(environ).get_data()
        form = dict(parse_qsl(body.decode()))
        action = form.get("Action", "GetProducts")
        self.requests.append((action, form))
        _, _, region, *_ = environ["HTTP_AUTHORIZATION"].split("/")
        self.asked_in.add(region)
        if self.permitted_regions and region not in self.permitted_regions:
            denial = f"{'User: arn:aws:iam::1:user/gpuplane ' * 10}with an explicit deny in a service control policy"
            code = "UnauthorizedOperation" if "Action" in form else "AccessDeniedException"
            return refusal(action, 403, code, denial)(environ, start_response)
        effect = self.faults.strike(action)
        if effect == "throttle":
            response = refusal(action, 503, "RequestLimitExceeded")
        elif effect != "error":
            response = self.answer(action, form, environ | {"wsgi.input": io.BytesIO(body)})
        if effect in ("error", "error_after"):
            response = refusal(action, 500, "InternalError")
        if effect == "lost_reply":
            environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
        return response(environ, start_response)

    def answer(self, action, form, environ):
        if action == "GetProducts":
            return self.price_list()
        if action in ("DescribeInstanceTypes", "DescribeSpotPriceHistory"):
            # These never change, and take moto a long time to write.
            if action not in self.catalog:
                self.catalog[action] = self.moto(action, environ).get_data()
            return Response(self.catalog[action])
        if action == "DescribeRegions":
            # Not moto's list, since every region is swept.
            regions = "".join(f"<item><regionName>{region}</regionName></item>" for region in self.regions)
            return Response(
                f"<DescribeRegionsResponse><regionInfo>{regions}</regionInfo></DescribeRegionsResponse>"
            )
        if action == "RunInstances":
            return self.launch(form, environ)
        asked_by, element, not_found = DESCRIBED.get(action, ("", "", ""))
        if self.too_new(form.get(asked_by)):
            return refusal(action, 400, not_found)
        response = self.moto(action, environ)
        self.note_births()
        return (
            self.without_the_too_new(response, element)
            if element and any(map(self.too_new, self.born))
            else response
        )

    def launch(self, form, environ):
        if form["ClientToken"] in self.launches:
            first, answer = self.launches[form["ClientToken"]]
            return (
                Response(answer)
                if first == form
                else refusal("RunInstances", 400, "IdempotentParameterMismatch")
            )
        if "InstanceMarketOptions.MarketType" in form and not self.has_spot_role:
            return refusal("RunInstances", 403, "AuthFailure.ServiceLinkedRoleCreationNotPermitted")
        if self.faults.sold_out:
            return refusal("RunInstances", 500, "InsufficientInstanceCapacity")
        response = self.moto("RunInstances", environ)
        if response.status_code == 200:
            self.launches[form["ClientToken"]] = form, response.get_data()
            instance_id = re.search(r"<instanceId>(.*?)<", response.get_data(as_text=True))[1]
            self.booting[instance_id] = Booting(base64.b64decode(form["UserData"]).decode(), self.clock())
            self.note_births()
        return response

    def moto(self, action, environ):
        app = self.apps["sts" if action == "GetCallerIdentity" else "ec2"]
        body, status, _ = run_wsgi_app(
            app, {k: v for k, v in environ.items() if k != "werkzeug.request"}, True
        )
        return Response(b"".join(body), status)

    def note_births(self):
        for name in (*self.booting, *self.backend.volumes, *self.backend.key_pairs):
            self.born.setdefault(name, self.clock())

    def too_new(self, name):
        return name in self.born and self.clock() < self.born[name] + self.faults.listing_lag_seconds

    def without_the_too_new(self, response, element):
        root = ElementTree.fromstring(response.get_data())
        for listing in root:
            for item in list(listing):
                if any(self.too_new(name.text) for name in item.iterfind(f".//{{*}}{element}")):
                    listing.remove(item)
        return Response(ElementTree.tostring(root), response.status)

    def price_list(self):
        if not self.prices_allowed:
            return refusal("GetProducts", 400, "AccessDeniedException")
        products = [
            {
                "product": {"attributes": {"instanceType": name}},
                "terms": {
                    "OnDemand": {"term": {"priceDimensions": {"rate": {"pricePerUnit": {"USD": price}}}}}
                },
            }
            for name, price in PRICES.items()
        ]
        return Response(json.dumps({"PriceList": [json.dumps(product) for product in products]}))


def refusal(action, status, code, message="Injected."):
    error = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
    if action == "GetProducts":
        return Response(json.dumps({"__type": code, "Message": message}), status)
    if action == "GetCallerIdentity":
        return Response(f"<ErrorResponse>{error}</ErrorResponse>", status)
    return Response(f"<Response><Errors>{error}</Errors></Response>", status)
