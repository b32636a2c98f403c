"""The secret in a cluster's webhook URL.

When a call fails, the API server quotes the URL to whoever made the request. So each key serves only for a period.
"""

import hmac
import re
from datetime import datetime

PERIOD_SECONDS = 600
_KEY = re.compile(r"([0-9]{1,12})-[0-9a-f]{64}")


def period_at(now: datetime, oldest: int) -> int:
    """Never one that is already refused, whatever this machine's clock says."""
    return max(oldest, int(now.timestamp()) // PERIOD_SECONDS)


def key_for(secret: str, period: int) -> str:
    return f"{period}-{hmac.new(secret.encode(), str(period).encode(), 'sha256').hexdigest()}"


def is_valid(key: str, secret: str, oldest: int) -> bool:
    found = _KEY.fullmatch(key)
    return bool(
        found and int(found[1]) >= oldest and hmac.compare_digest(key, key_for(secret, int(found[1])))
    )


def hidden_in(text: str) -> str:
    """For the cluster's own words, before they are stored or shown."""
    return _KEY.sub("***", text)
