"""gpuplane's HTTP API, as the holder of one token sees it."""

from typing import Any

import httpx

from controlplane.sandbox.kube import Json, Objects


class ApiError(Exception):
    def __init__(self, response: httpx.Response) -> None:
        request = response.request
        super().__init__(
            f"{request.method} {request.url.path} answered {response.status_code}: {response.text}"
        )
        self.status = response.status_code
        self.response = response


class Api:
    """Paths are relative to /api/v1/ and need no final slash. `http` gives the raw responses."""

    def __init__(self, url: str, token: str) -> None:
        self.token = token
        self.http = httpx.Client(
            base_url=f"{url}/api/v1/",
            headers={"Authorization": f"Bearer {token}"},
            timeout=60,
            trust_env=False,
        )

    def get(self, path: str, /, **query: Any) -> Json:
        """The object, or an empty dict if it reads 404."""
        response = self.http.get(_route(path), params=query)
        return {} if response.status_code == httpx.codes.NOT_FOUND else _body(response)

    def list(self, path: str, /, **filters: Any) -> Objects:
        page = _body(self.http.get(_route(path), params={"page_size": 1000} | filters))
        results = page["results"]
        while page["next"]:
            page = _body(self.http.get(page["next"]))
            results += page["results"]
        return results

    def post(self, path: str, /, **fields: Any) -> Json:
        return _body(self.http.post(_route(path), json=fields))

    def patch(self, path: str, /, **fields: Any) -> Json:
        return _body(self.http.patch(_route(path), json=fields))

    def delete(self, path: str, /, **query: Any) -> Json:
        return _body(self.http.delete(_route(path), params=query))


def _route(path: str) -> str:
    return path.strip("/") + "/"


def _body(response: httpx.Response) -> Json:
    if not response.is_success:
        raise ApiError(response)
    return response.json() if response.content else {}
