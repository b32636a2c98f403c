"""The demo's books, and the script of docs/billing.md run against them."""

import json
import re
import subprocess
import sys
import threading
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from controlplane.sandbox.api import Api

GUIDE = Path(__file__).parents[2] / "docs" / "billing.md"


class Invoicing(BaseHTTPRequestHandler):
    def do_POST(self):
        invoice = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.invoices[self.headers["Idempotency-Key"]] = invoice
        self.send_response(201)
        self.end_headers()


def test_the_guides_script_makes_an_invoice_of_each_of_the_demos_statements(demo):
    token = demo.summary["hoster_token"]
    api = Api(demo.url, token)
    statements = api.list("statements")
    (script,) = re.findall(r"```python\n(.*?)```", GUIDE.read_text(), re.DOTALL)

    with HTTPServer(("127.0.0.1", 0), Invoicing) as server:
        server.invoices = {}
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        env = {"URL": demo.url, "TOKEN": token, "MONTH": statements[0]["month"]}
        env["INVOICING_URL"] = f"http://127.0.0.1:{server.server_port}/"
        try:
            subprocess.run([sys.executable, "-c", script], env=env, check=True, timeout=60)
        finally:
            server.shutdown()

    assert server.invoices.keys() == {each["id"] for each in statements}
    assert {
        each["customer"]: str(sum(Decimal(item["amount"]) for item in each["items"]))
        for each in server.invoices.values()
    } == {"C-1001": "5061.45", "C-1002": "3011.55", "C-1003": "4032.00"}
    assert Decimal(api.list("budgets", tenant="globex")[0]["remaining"]) <= 100
