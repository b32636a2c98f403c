"""AWS through boto3: one attempt a request, whole listings, typed errors."""

import threading
from functools import cache, lru_cache
from typing import Any

from workers.providers import errors
from workers.providers.interface import Access

THROTTLED_SECONDS = 10
USUAL_HOME_REGION = "us-east-1"
ERRORS: dict[type[errors.ProviderError], set[str]] = {
    errors.NoCapacity: {
        "InsufficientInstanceCapacity",
        "InstanceLimitExceeded",
        "MaxSpotInstanceCountExceeded",
        "SpotMaxPriceTooLow",
        "Unsupported",
        "VcpuLimitExceeded",
    },
    errors.Unauthorized: {
        "AccessDenied",
        "AccessDeniedException",
        "AuthFailure",
        "Blocked",
        "InvalidClientTokenId",
        "OptInRequired",
        "RequestExpired",
        "SignatureDoesNotMatch",
        "UnauthorizedOperation",
        "UnrecognizedClientException",
    },
    errors.Busy: {"IncorrectInstanceState", "IncorrectState", "InvalidKeyPair.Duplicate", "VolumeInUse"},
}
# By words of AWS's answer.
REMEDIES = {
    "ServiceLinkedRoleCreationNotPermitted": "An account's first spot launch needs a role. Create it once with "
    "`aws iam create-service-linked-role --aws-service-name spot.amazonaws.com`.",
    "service control policy": "If the policy limits regions, list the permitted ones in allowed_regions.",
    "InvalidClientTokenId": "Keys of GovCloud or China need their regions in allowed_regions.",
}
THROTTLED_CODES = {"RequestLimitExceeded", "Throttling", "ThrottlingException"}

# A boto3 session may not make clients from two threads at once.
_making_client = threading.Lock()


@cache
def _session() -> Any:
    try:
        import boto3
    except ImportError:
        raise errors.NotInstalled("EC2 needs boto3. Install gpuplane with its `ec2` extra.") from None
    return boto3.Session()


@lru_cache(maxsize=64)
def _boto(service: str, region: str, endpoint: str, key_id: str, secret: str) -> Any:
    session = _session()
    from botocore.config import Config

    # Explicit keys and a fixed mode keep boto3 from asking the host for an identity of its own.
    config = Config(
        connect_timeout=5, read_timeout=20, retries={"total_max_attempts": 1}, defaults_mode="legacy"
    )
    with _making_client:
        return session.client(
            service,
            region_name=region,
            endpoint_url=endpoint or None,
            aws_access_key_id=key_id,
            aws_secret_access_key=secret,
            config=config,
        )


def partition_of(region: str) -> str:
    """Such as `aws` or `aws-cn`. Empty for a name that fits none."""
    from botocore.exceptions import UnknownRegionError

    try:
        return _session().get_partition_for_region(region)
    except UnknownRegionError:
        return ""


class Client:
    def __init__(self, access: Access) -> None:
        _session()
        self._access = access
        self.allowed_regions = access.allowed_regions
        # Where it asks about the account as a whole.
        self.home_region = next(iter(access.allowed_regions), USUAL_HOME_REGION)

    def allows(self, region: str) -> bool:
        return not self.allowed_regions or region in self.allowed_regions

    def request(self, service: str, region: str, operation: str, **parameters: Any) -> dict[str, Any]:
        from botocore import exceptions, parsers

        access = self._access
        keys = access.secrets["access_key_id"], access.secrets["secret_access_key"]
        access.meter()
        try:
            return getattr(_boto(service, region, access.endpoint, *keys), operation)(**parameters)
        except exceptions.ClientError as error:
            raise _error(error.response) from None
        except (exceptions.ParamValidationError, exceptions.InvalidRegionError) as error:
            raise errors.Rejected(str(error)) from None
        except (exceptions.BotoCoreError, parsers.ResponseParserError) as error:
            raise errors.Unavailable(f"AWS did not answer ({type(error).__name__}).") from None

    def all(self, service: str, region: str, operation: str, key: str, **parameters: Any) -> list[Any]:
        items: list[Any] = []
        while True:
            answer = self.request(service, region, operation, **parameters)
            if key not in answer:
                raise errors.Unavailable(f"AWS answered {operation} without {key}.")
            items += answer[key]
            if not answer.get("NextToken"):
                return items
            parameters["NextToken"] = answer["NextToken"]


def _error(response: dict[str, Any]) -> errors.ProviderError:
    code = response.get("Error", {}).get("Code", "")
    said = str(response.get("Error", {}).get("Message", ""))
    remedies = (remedy for words, remedy in REMEDIES.items() if words in f"{code} {said}")
    message = " ".join([f"AWS answered {code}: {said[:300]}", *remedies])
    if code in THROTTLED_CODES:
        return errors.Throttled(message, THROTTLED_SECONDS)
    # Codes come before the status, since a lack of capacity is answered with a 500.
    for kind, codes in ERRORS.items():
        if code in codes:
            return kind(message)
    if code.endswith(".NotFound"):
        return errors.NotFound(message)
    if code and 400 <= response["ResponseMetadata"]["HTTPStatusCode"] < 500:
        return errors.Rejected(message)
    return errors.Unavailable(message)
